import { setTimeout as sleep } from "node:timers/promises";
import { create, fromJson } from "@bufbuild/protobuf";
import { CHECKS_STEP } from "../../shared/debts.ts";
import { problem, toKkError } from "../../shared/errors.ts";
import { type Change, MembershipSchema, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type Facts, type Upkeep, UpkeepSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { type Command, type Health, HealthSchema } from "../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { redactProblem } from "../../shared/redact.ts";
import type { Engine } from "../engine/engine.ts";
import { inspect } from "../engine/inspect.ts";
import { outputRedactor } from "../engine/output-redactor.ts";
import { resourceFor } from "../engine/steps.ts";
import { debtIn } from "../engine/task-scope.ts";
import type { FactsRequest } from "../facts/host.ts";
import { gatherFacts } from "../facts/index.ts";
import { nodeHealth } from "../facts/kubernetes.ts";
import { SecurityUpdateWatch } from "../facts/security-updates.ts";
import type { ReadHost } from "../host/host.ts";
import { backupFacts } from "../resources/backup/snapshots.ts";
import { checkHealth } from "../resources/health/index.ts";
import { rebootReasons } from "../resources/reboot/index.ts";
import type { Ledger } from "../state/ledger.ts";
import { decodeStep } from "../state/records.ts";
import type { NodeStore } from "../state/store.ts";

const CHECKS_WAIT_MS = 15_000;

interface Condition {
  readonly drift: Change[];
  readonly health: Problem[];
}

/** Answers what the node is, and how it differs from its ledger. */
export class NodeObserver {
  readonly #store: NodeStore;
  readonly #host: ReadHost;
  readonly #ledger: Ledger;
  readonly #engine: Engine;
  readonly #updates: SecurityUpdateWatch;
  #last: Condition = { drift: [], health: [] };

  #checking?: Promise<void>;
  #checked?: { readonly checks: string; readonly problems: Problem[] };

  constructor(store: NodeStore, engine: Engine) {
    this.#store = store;
    this.#host = store.host;
    this.#ledger = store.journal.ledger;
    this.#engine = engine;
    this.#updates = new SecurityUpdateWatch(store.host);
  }

  async facts(request: FactsRequest): Promise<Facts> {
    const facts = await gatherFacts(this.#host.view(), request);
    const { epoch, membership } = this.#ledger;
    return {
      ...facts,
      epoch,
      membership: membership ? fromJson(MembershipSchema, membership, { ignoreUnknownFields: true }) : undefined,
      owned: this.#ledger.entries().map(({ id }) => id),
      unsettled: [...new Set(this.#ledger.restarts.map(({ step }) => step))].filter((id) => !this.#ledger.get(id)),
      debt: debtIn(this.#ledger),
      liveRun: this.#engine.liveRun,
    };
  }

  /**
   * Gives drift and health. A task's work in progress is not drift, so while one runs this is the last answer before
   * it.
   */
  async condition(facts: Facts, checks: Command[], signal: AbortSignal): Promise<Condition> {
    const quiet = this.#engine.quietSince;
    if (quiet === undefined) return this.#last;
    const steps = this.#steps();
    const [{ changes, problems }, health, failing] = await Promise.all([
      inspect(this.#ledger, { steps, secrets: [] }, { host: this.#host.view(), signal }),
      this.#health(steps, facts, signal),
      this.#failing(checks),
    ]);
    signal.throwIfAborted();
    const troubles = [...health, ...failing, ...problems];
    const redact =
      troubles.length > 0
        ? await outputRedactor(
            this.#store,
            [],
            checks.flatMap(({ secrets }) => secrets),
          )
        : String;
    const drift = facts.debt?.pastLedger ? [] : changes;
    if (this.#engine.quietSince === quiet)
      this.#last = { drift, health: troubles.map((found) => redactProblem(found, redact)) };
    return this.#last;
  }

  async upkeep(snapshotFolder: string): Promise<Upkeep | undefined> {
    if (this.#host.confined) return undefined;
    const [reasons, securityUpdates, backups] = await Promise.all([
      rebootReasons(this.#host),
      this.#updates.look({ isQuiet: this.#engine.quietSince !== undefined }),
      // The folder may be a share that does not answer, which must not hide the rest of the node's state.
      snapshotFolder ? backupFacts(this.#host, snapshotFolder).catch(() => undefined) : undefined,
    ]);
    const { units } = healthOf(this.#steps());
    return create(UpkeepSchema, { rebootReasons: reasons, securityUpdates, units, backups });
  }

  #steps(): Step[] {
    return this.#ledger.entries().map(({ step }) => decodeStep(step));
  }

  async #health(steps: readonly Step[], facts: Facts, signal: AbortSignal): Promise<Problem[]> {
    try {
      const problems = await checkHealth(healthOf(steps), { host: this.#host, signal });
      return [...problems, ...(await nodeHealth(facts, this.#host))];
    } catch (caught) {
      return [...toKkError(caught).problems];
    }
  }

  /** Runs the plan's checks. A slow round goes on after the answer, never beside another, and the next look gets it. */
  async #failing(checks: Command[]): Promise<Problem[]> {
    if (checks.length === 0 || this.#host.confined) return [];
    const asked = JSON.stringify(checks);
    this.#checking ??= checkHealth(create(HealthSchema, { checks }), {
      host: this.#host,
      signal: new AbortController().signal,
    })
      .catch((caught: unknown) => [...toKkError(caught).problems])
      .then((problems) => {
        this.#checked = { checks: asked, problems: problems.map((found) => ({ ...found, step: CHECKS_STEP })) };
        this.#checking = undefined;
      });
    await Promise.race([this.#checking, sleep(CHECKS_WAIT_MS, undefined, { ref: false })]);
    if (this.#checked?.checks === asked) return this.#checked.problems;
    const message = "the plan's checks are still running, so it is not known whether the node passes them";
    return [problem({ code: "unhealthy", message, remedy: "Look again later." })];
  }
}

/** What must be up for as long as the node has these resources. */
function healthOf(steps: readonly Step[]): Health {
  const needs = steps.flatMap((step) => resourceFor(step)?.health?.(step.kind.value) ?? []);
  return create(HealthSchema, {
    units: needs.flatMap((need) => need.units ?? []),
    cri: needs.some((need) => need.cri),
  });
}
