import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { create, fromJson, type MessageInitShape, toJson } from "@bufbuild/protobuf";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { isHook, maintenanceOf, owedBy } from "../../shared/debts.ts";
import { KkError, type ProblemInit, problem } from "../../shared/errors.ts";
import type { ProgressSchema, RunTaskRequest } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import {
  type Blob,
  type Change,
  ChangeSchema,
  type Debt,
  DebtSchema,
  type Problem,
} from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { createRedactor, type Redactor, redactProblem } from "../../shared/redact.ts";
import type { Host } from "../host/host.ts";
import type { ActContext, Difference } from "../resources/resource.ts";
import type { Journal } from "../state/journal.ts";
import type { Ledger } from "../state/ledger.ts";
import type { TaskEvent } from "../state/records.ts";
import type { NodeStore } from "../state/store.ts";
import { requestRestart, restartIfRequested } from "./restarts.ts";
import { TrackedFiles } from "./tracked-files.ts";

const MOST_LINE_CHARACTERS = 4000;

/** One event of a task's progress. */
export type ProgressInit = MessageInitShape<typeof ProgressSchema>;

/** The way that a running task is stopped, and reports its progress. */
export interface TaskControl {
  /** Aborts when the step in hand must end at once. */
  readonly signal: AbortSignal;
  /** Aborts when no further step may start. Its reason says why. */
  readonly stop: AbortSignal;
  /** Aborts when a hook that is running must end too. */
  readonly cancelled: AbortSignal;

  report(progress: ProgressInit): void;
}

type Undo = Extract<TaskEvent, { type: "intent" }>["undo"];

/** What the steps of one task share while it runs. */
export class TaskScope {
  readonly id: string;
  /** A view of the host, which is renewed after each step that does more than look, or write a file. */
  host: Host;
  readonly blobs: BlobStore;
  readonly journal: Journal;
  readonly ledger: Ledger;
  readonly request: RunTaskRequest;
  readonly control: TaskControl;
  readonly signal: AbortSignal;
  readonly redact: Redactor;
  /** The redactor for what programs print. */
  redactOutput: Redactor;
  readonly outputs: Record<string, string> = {};
  readonly warnings: Problem[] = [];
  /** The changes so far, by the step's index, so that a step that is resumed counts once. */
  readonly changes = new Map<number, Change>();
  /** The index of the step in hand, or of the first of several. */
  index = 0;
  /** Whether earlier tasks are being undone. */
  reverting = false;

  #owes = false;

  constructor({ host, blobs, journal }: NodeStore, request: RunTaskRequest, control: TaskControl) {
    this.id = request.header?.id ?? "";
    this.host = host.view();
    this.blobs = blobs;
    this.journal = journal;
    this.ledger = journal.ledger;
    this.request = request;
    this.control = control;

    this.signal = control.signal;
    this.redact = createRedactor([...request.secrets, ...this.ledger.secrets()]);
    this.redactOutput = this.redact;
  }

  record(event: TaskEvent): void {
    this.journal.add(this.id, event);
  }

  sync(): Promise<void> {
    return this.journal.sync(this.reverting);
  }

  /** Syncs before something that takes effect by itself, and so could cut the node off. */
  beforeActing(): Promise<void> {
    const seconds = this.request.confirmSeconds;
    const due = seconds > 0 && !this.reverting && this.ledger.unconfirmed?.task !== this.id;
    if (due) this.record({ type: "unconfirmed", seconds });
    return this.sync();
  }

  /** Records and reports that one of the task's steps is about to make a change. */
  intend(step: Step, difference: Difference, undo?: Undo): void {
    const index = this.request.steps.indexOf(step);
    const change = changeOf(step, { ...difference, diff: undefined }, this.redact);
    this.changes.set(index, change);
    if (!this.#owes) recordDebt(this, this.index);
    this.#owes = true;
    this.record({ type: "intent", index, change: toJson(ChangeSchema, change), undo });
    this.control.report({ step: step.id, kind: { case: "started", value: change.summary } });
  }

  log(step: string, line: string): void {
    const text = this.redactOutput(line);
    const value = text.length > MOST_LINE_CHARACTERS ? `${text.slice(0, MOST_LINE_CHARACTERS)} [cut]` : text;
    // A slice would keep the whole line in memory.
    this.control.report({ step, kind: { case: "log", value: Buffer.from(value).toString() } });
  }

  readonly warn = (warning: ProblemInit): void => {
    this.warnings.push(redactProblem(problem({ ...warning, warning: true }), this.redact));
  };

  /** Makes the context for a step. If `owns` is set, what the step replaces is also kept in its ledger entry. */
  contextFor(step: string, owns: boolean): ActContext {
    const files = new TrackedFiles(this, owns ? step : undefined);
    const { request, outputs } = this;
    return {
      host: this.host,
      signal: this.signal,
      files,
      inputs: { ...request.inputs, ...outputs },
      output: (name: string, value: string): void => {
        outputs[name] = value;
      },
      log: (line: string): void => this.log(step, line),
      warn: this.warn,
      openBlob: (blob: Blob): Readable => openBlob(this.blobs, blob),
      restoreExcept: (paths: readonly string[]): Promise<void> => files.restoreExcept(paths),
      remember: (memo: unknown): void => {
        const entry = owns ? this.ledger.get(step) : undefined;
        if (entry) this.record({ type: "entry", id: step, entry: { ...entry, memo } });
      },
      requestRestart: (unit: string): Promise<void> => {
        requestRestart(this, { unit, step });
        return this.sync();
      },
      restartIfRequested: (unit: string): Promise<void> => restartIfRequested(this, unit),
    };
  }
}

/** Turns a step's difference into the change that is reported, with secrets blanked. */
export function changeOf(step: Pick<Step, "id" | "restart">, difference: Difference, redact: Redactor): Change {
  return create(ChangeSchema, {
    step: step.id,
    summary: redact(difference.summary),
    diff: redact(difference.diff ?? ""),
    restarts: [...new Set([...step.restart, ...(difference.restarts ?? [])])],
    irreversible: difference.irreversible,
    packages: difference.packages,
  });
}

interface DebtScope {
  readonly request: RunTaskRequest;
  readonly ledger: Ledger;
  /** The changes so far, by the step's index. */
  readonly changes: ReadonlyMap<number, unknown>;
  record(event: TaskEvent): void;
}

/** Decodes what the node still owes of a revision, if anything. */
export function debtIn({ debt }: Ledger): Debt | undefined {
  return debt === undefined ? undefined : fromJson(DebtSchema, debt, { ignoreUnknownFields: true });
}

/** Records that a task which works towards a revision is owed from step `next` on. Sync it before any change. */
export function recordDebt(task: DebtScope, next: number, failure?: Problem): void {
  const { header, membership, towardRevision, steps } = task.request;
  const revision = towardRevision || membership?.revision;
  if (!revision) return;
  const owed = owedBy(steps.slice(next));
  const earlier = debtIn(task.ledger);
  // A hook that failed may have done part of its work.
  const opened = earlier?.betweenHooks || steps.some((step, at) => isHook(step, "before") && task.changes.has(at));
  const betweenHooks = opened && steps.slice(next).some((step) => isHook(step, "after"));
  const pastLedger = !membership || earlier?.pastLedger;
  // A task that only finishes a patch has no step to tell it by.
  const maintenance = maintenanceOf(steps) || (earlier?.revision === revision ? earlier.maintenance : "");
  const work = { revision, run: header?.run, maintenance };
  const debt = create(DebtSchema, { ...work, owed, failure, pastLedger, betweenHooks });
  task.record({ type: "debt", debt: toJson(DebtSchema, debt), previous: task.ledger.debt });
}

/** Records that the node owes nothing. */
export function settleDebt(task: DebtScope): void {
  if (task.ledger.debt !== undefined) task.record({ type: "debt", previous: task.ledger.debt });
}

/** Opens a blob. The stream fails before its end if the digest is wrong, so a damaged copy is never installed. */
function openBlob(blobs: BlobStore, { digest }: Blob): Readable {
  async function* checked(): AsyncIterable<Buffer> {
    if (!(await blobs.has(digest))) throw unusable(`the node does not have the blob ${digest}`);
    const hash = createHash("sha256");
    for await (const chunk of blobs.read(digest)) {
      hash.update(chunk);
      yield chunk;
    }
    if (`sha256:${hash.digest("hex")}` === digest) return;
    await blobs.remove(digest);
    throw unusable(`the node's copy of the blob ${digest} was damaged, and is now deleted`);
  }
  return Readable.from(checked(), { objectMode: false });
}

function unusable(message: string): KkError {
  return new KkError({ code: "blob-invalid", message, remedy: "Apply again, which sends it." });
}
