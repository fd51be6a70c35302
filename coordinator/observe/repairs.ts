import { create } from "@bufbuild/protobuf";
import type { NodeStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { ClaimState } from "../../shared/gen/kkctl/v1/machines_pb.ts";
import { type PlanRecord, RunOrderSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Scheduler } from "../runs/scheduler.ts";
import type { Services } from "../runs/services.ts";
import { isForeign, nextRevisionNumber } from "../store/plan-store.ts";
import type { Observer } from "./observer.ts";

const LONGEST_PAUSE_MS = 60 * 60_000;

interface Attempts {
  readonly desiredRevision: number;
  readonly count: number;
  readonly notBefore: number;
}

/** Starts the runs that undo drift and that bring nodes to their desired revision. */
export class Repairs {
  readonly #services: Services;
  readonly #observer: Observer;
  readonly #scheduler: Scheduler;
  /** The repairs tried so far, by plan and node, until the node is next seen to be well. */
  readonly #attempts = new Map<string, Attempts>();

  constructor(services: Services, observer: Observer, scheduler: Scheduler) {
    this.#services = services;
    this.#observer = observer;
    this.#scheduler = scheduler;
  }

  /** Starts at most one run, for nodes that share a desired revision. The others have their turn when it has ended. */
  async consider(record: PlanRecord): Promise<void> {
    if ((await this.#services.store.leases.get(record.name)).run !== "") return;
    const due = await this.#due(record);
    // A node that cannot be repaired goes alone after its first failures, or it would be every other node's canary.
    const [first] = due.sort((a, b) => this.#countOf(a) - this.#countOf(b));
    if (!first) return;
    const peers = due.filter((node) => node.targetRevision === first.targetRevision && this.#countOf(node) === 0);
    const group = peers.length > 0 ? peers : [first];
    const operation = group.some((node) => node.revision !== node.targetRevision) ? "catch-up" : "repair";
    const value = { revision: first.targetRevision, nodes: group.map(({ name }) => name) };
    const order = create(RunOrderSchema, { kind: { case: "repair", value } });
    await this.#scheduler.start({ plan: record.name, operation, operator: "the coordinator" }, order);
    for (const node of group) {
      const count = this.#countOf(node);
      const pause = Math.min(this.#services.timing.observeMs * 2 ** count, LONGEST_PAUSE_MS);
      this.#attempts.set(keyOf(node), {
        desiredRevision: node.targetRevision,
        count: count + 1,
        notBefore: performance.now() + pause,
      });
    }
  }

  async #due(record: PlanRecord): Promise<NodeStatus[]> {
    const due: NodeStatus[] = [];
    for (const node of record.nodes) {
      const status = this.#observer.current(record.name, node);
      if (!status?.reachable || node.target === 0 || status.facts?.liveRun) continue;
      // What a machine's own run has left unfinished is its provider's to try again.
      if (node.claim && node.claim.state !== ClaimState.PROVISIONED) continue;
      // The store is older than the node, as after a restore. Only an apply can say which of them is right.
      if (status.revision >= nextRevisionNumber(record) || isForeign(record, status.facts?.membership)) continue;
      // Kubernetes does not go back, so an upgrade that halted half way through a node is the operator's to finish.
      if (status.debt?.pastLedger) continue;
      const needed =
        status.revision !== node.target ||
        status.debt !== undefined ||
        (status.drift.length > 0 && (await this.#repairsDrift(record, node.target)));
      const attempts = this.#attempts.get(keyOf(status));
      if (!needed || attempts?.desiredRevision !== node.target) this.#attempts.delete(keyOf(status));
      else if (performance.now() < attempts.notBefore) continue;
      if (needed) due.push(status);
    }
    return due;
  }

  async #repairsDrift(record: PlanRecord, revision: number): Promise<boolean> {
    return (await this.#services.store.plans.find(record, revision))?.plan.spec.drift === "repair";
  }

  #countOf(node: NodeStatus): number {
    return this.#attempts.get(keyOf(node))?.count ?? 0;
  }
}

function keyOf({ plan, name }: NodeStatus): string {
  return `${plan}/${name}`;
}
