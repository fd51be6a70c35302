import { create, fromJson } from "@bufbuild/protobuf";
import { type Change, MembershipSchema, type Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts } from "../shared/gen/kkctl/v1/facts_pb.ts";
import { HealthSchema } from "../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Step } from "../shared/gen/kkctl/v1/step_pb.ts";
import { createRedactor, redactProblem } from "../shared/redact.ts";
import type { Engine } from "./engine/engine.ts";
import { inspect } from "./engine/inspect.ts";
import { decodeStep, problemsAt } from "./engine/steps.ts";
import type { FactsRequest } from "./facts/host-facts.ts";
import { gatherFacts } from "./facts/index.ts";
import type { Host } from "./host/host.ts";
import { nodeHealth } from "./kubernetes/node-health.ts";
import { checkHealth } from "./resources/health/index.ts";
import type { ReadContext } from "./resources/resource.ts";
import { ifFresh, type ShownUnits } from "./resources/service/shown-units.ts";
import type { Ledger } from "./state/ledger.ts";

interface Condition {
  readonly drift: Change[];
  readonly health: Problem[];
}

/** Answers what the node is, and how it differs from its ledger. */
export class NodeObserver {
  readonly #host: Host;
  readonly #ledger: Ledger;
  readonly #engine: Engine;
  #last: Condition = { drift: [], health: [] };
  #shown?: ShownUnits & { readonly quiet?: number };

  constructor(host: Host, ledger: Ledger, engine: Engine) {
    this.#host = host;
    this.#ledger = ledger;
    this.#engine = engine;
  }

  async facts(request: FactsRequest): Promise<Facts> {
    const shown = { units: new Map<string, string>(), at: performance.now(), quiet: this.#engine.quietSince };
    this.#shown = shown;
    const facts = await gatherFacts(this.#host, request, shown.units);
    const { epoch, membership } = this.#ledger;
    return {
      ...facts,
      epoch,
      membership: membership ? fromJson(MembershipSchema, membership, { ignoreUnknownFields: true }) : undefined,
      owned: this.#ledger.entries().map(({ id }) => id),
      liveRun: this.#engine.liveRun,
    };
  }

  /** Every look at a node begins with its facts, so what follows at once need not start systemctl again. */
  shownUnits(): ShownUnits | undefined {
    const shown = this.#shown;
    return shown?.quiet !== undefined && shown.quiet === this.#engine.quietSince ? shown : undefined;
  }

  context(signal: AbortSignal): ReadContext {
    return { host: this.#host, signal, shownUnits: ifFresh(this.shownUnits()) };
  }

  /** A task's work in progress is not drift, so while one runs this is the last answer from before it. */
  async condition(facts: Facts, signal: AbortSignal): Promise<Condition> {
    const quiet = this.#engine.quietSince;
    if (quiet === undefined) return this.#last;
    const steps = this.#ledger.entries().map(({ step }) => decodeStep(step));
    const [{ changes, problems }, health] = await Promise.all([
      inspect(this.#ledger, { steps, secrets: [] }, this.context(signal)),
      this.#health(steps, facts, signal),
    ]);
    signal.throwIfAborted();
    if (this.#engine.quietSince === quiet) this.#last = { drift: changes, health: [...health, ...problems] };
    return this.#last;
  }

  async #health(steps: readonly Step[], facts: Facts, signal: AbortSignal): Promise<Problem[]> {
    const units = steps.flatMap(({ kind }) => (kind.case === "service" && kind.value.running ? [kind.value.unit] : []));
    const cri = steps.some(({ kind }) => kind.case === "containerd");
    const redact = createRedactor(this.#ledger.secrets());
    try {
      const problems = await checkHealth(create(HealthSchema, { units, cri }), this.context(signal));
      return [...problems, ...(await nodeHealth(facts, this.#host))].map((found) => redactProblem(found, redact));
    } catch (caught) {
      return problemsAt(undefined, caught, redact);
    }
  }
}
