import { randomBytes, randomUUID } from "node:crypto";
import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import {
  type GetRunResponse,
  GetRunResponseSchema,
  type Run,
  type RunSchema,
  RunState,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import {
  RunBatchSchema,
  type RunEntry,
  RunEntrySchema,
  type RunOrder,
  RunOrderSchema,
  type RunWork,
  RunWorkSchema,
  TaskOutcomeSchema,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Logs } from "../nats/logs.ts";
import type { LargeRecords, Records } from "./records.ts";
import type { Seal } from "./seal.ts";

export interface JournalBatch {
  readonly sequence: number;
  readonly entries: readonly RunEntry[];
}

/** A larger batch goes to the object store. This is well under the 1 MiB that a NATS server takes by default. */
const LARGEST_MESSAGE_BYTES = 512 * 1024;
const PROBLEMS_IN_SUMMARY = 20;
const ACTIVE_STATES = [RunState.CHECKING, RunState.RUNNING, RunState.ROLLING_BACK];

export function isActive({ state }: Run): boolean {
  return ACTIVE_STATES.includes(state);
}

export function newRunId(): string {
  const time = new Date().toISOString().replace(/\D/g, "");
  return `${time.slice(0, 8)}-${time.slice(8, 14)}-${randomBytes(3).toString("hex")}`;
}

export function runEntry(kind: MessageInitShape<typeof RunEntrySchema>["kind"], epoch = 0n): RunEntry {
  return create(RunEntrySchema, { unixMs: BigInt(Date.now()), epoch, kind });
}

/**
 * Stores runs. A run is its order, its journal and the work that the journal names. Its summary is a copy for lists.
 */
export class RunStore {
  readonly #summaries: Records<typeof RunSchema>;
  readonly #large: LargeRecords;
  readonly #logs: Logs;
  readonly #seal: Seal;

  constructor(summaries: Records<typeof RunSchema>, large: LargeRecords, logs: Logs, seal: Seal) {
    this.#summaries = summaries;
    this.#large = large;
    this.#logs = logs;
    this.#seal = seal;
  }

  async create(run: Run, order: RunOrder): Promise<void> {
    await Promise.all([
      this.#large.put(`order/${run.id}`, RunOrderSchema, order),
      this.append(run.id, [runEntry({ case: "change", value: { run } })]),
      this.putSummary(run),
    ]);
  }

  order(id: string): Promise<RunOrder> {
    return this.#large.get(`order/${id}`, RunOrderSchema);
  }

  async findSummary(id: string): Promise<Run | undefined> {
    const { value, sequence } = await this.#summaries.read(id);
    return sequence === 0 ? undefined : value;
  }

  async summary(id: string): Promise<Run> {
    const run = await this.findSummary(id);
    if (run) return run;
    throw new KkError({ code: "not-found", message: `there is no run ${id}`, remedy: "See `kkctl runs list`." });
  }

  putSummary(run: Run): Promise<void> {
    return this.#summaries.put(run.id, { ...run, problems: run.problems.slice(0, PROBLEMS_IN_SUMMARY) });
  }

  /** Stores a run's work, and gives the name by which the journal refers to it. */
  async putWork(id: string, work: RunWork): Promise<string> {
    const name = `work/${id}/${randomUUID()}`;
    await this.#large.put(name, RunWorkSchema, work);
    return name;
  }

  work(name: string): Promise<RunWork> {
    return this.#large.get(name, RunWorkSchema);
  }

  /** Stores a task's outputs. They are secret, so they stay out of the journal, which outlives the run. */
  putOutputs(id: string, task: string, outputs: Record<string, string>): Promise<void> {
    return this.#large.put(outputsOf(id, task), TaskOutcomeSchema, { outputs });
  }

  async outputs(id: string, task: string): Promise<Record<string, string>> {
    return (await this.#large.get(outputsOf(id, task), TaskOutcomeSchema)).outputs;
  }

  removeOutputs(id: string, task: string): Promise<void> {
    return this.#large.remove(outputsOf(id, task));
  }

  /** The run and its tasks, with results that agents gave only after it had ended. */
  lateResults(id: string): Promise<GetRunResponse | undefined> {
    return this.#large.find(`late/${id}`, GetRunResponseSchema);
  }

  async putLateResults(run: Run, results: GetRunResponse): Promise<void> {
    await this.#large.put(`late/${run.id}`, GetRunResponseSchema, results);
    await this.putSummary(run);
  }

  async append(id: string, entries: RunEntry[]): Promise<number> {
    const sealed = this.#seal.close(placeOf(id), RunBatchSchema, { entries });
    if (sealed.length <= LARGEST_MESSAGE_BYTES) return this.#logs.append(id, sealed);
    const object = `batch/${id}/${randomUUID()}`;
    await this.#large.put(object, RunBatchSchema, { entries });
    return this.#logs.append(id, this.#seal.close(placeOf(id), RunBatchSchema, { object }));
  }

  async *read(id: string, after: number): AsyncIterable<JournalBatch & { readonly object: string }> {
    for await (const { sequence, data } of this.#logs.read(id, after)) {
      const { object, entries } = this.#seal.open(placeOf(id), RunBatchSchema, data);
      yield { sequence, object, entries: object ? (await this.#large.get(object, RunBatchSchema)).entries : entries };
    }
  }

  async remove(id: string): Promise<void> {
    await this.#summaries.remove(id);
    const objects = [`order/${id}`];
    for await (const { object, entries } of this.read(id, 0)) {
      objects.push(object);
      for (const { kind } of entries) {
        if (kind.case === "change") objects.push(kind.value.work);
        if (kind.case === "outcome" && kind.value.outputsStored) objects.push(outputsOf(id, kind.value.task));
        if (kind.case === "outcome" && kind.value.resultUnknown) objects.push(`late/${id}`);
      }
    }
    await this.#logs.remove(id);
    await Promise.all([...new Set(objects)].filter(Boolean).map((name) => this.#large.remove(name)));
  }
}

function outputsOf(id: string, task: string): string {
  return `outputs/${id}/${task}`;
}

function placeOf(id: string): string {
  return `journal.${id}`;
}
