import { createHash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { checksOf } from "../../compile/graph/guarded.ts";
import { cordonsIn } from "../../compile/graph/maintenance.ts";
import { runsEtcd } from "../../plan/model/etcd.ts";
import { nodeNamed } from "../../plan/model/nodes.ts";
import { problemsOn } from "../../shared/errors.ts";
import type { NodeStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type Cordon, FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Command } from "../../shared/gen/kkctl/v1/host_steps_pb.ts";
import {
  type Sighting as LastSeen,
  SightingsSchema as LastSeenByNodeSchema,
  SightingSchema as LastSeenSchema,
  type Placement,
  type PlanRecord,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import { Directory } from "../agents/directory.ts";
import type { Services } from "../runs/services.ts";
import { nodeStatus, type Observation, stampOf } from "./node-status.ts";

const OBSERVE_TIMEOUT_MS = 25_000;

interface Watched {
  /** Where in each period its turn comes, from 0 to 1. */
  readonly phase: number;
  period: number;
  observation?: Observation;
  lastSeen?: LastSeen;
  pending?: Promise<void>;
}

interface WatchedPlan {
  readonly nodes: Map<string, Watched>;
  stored?: Promise<Record<string, LastSeen>>;
  unsaved: boolean;
  /** By node name, as the last control plane to answer saw them. */
  cordons?: ReadonlyMap<string, Cordon>;
  /** The plan's record, as it was last read. */
  record?: PlanRecord;
}

/** Observes the nodes for this replica. Only each node's last facts are stored, for when it does not answer. */
export class Observer {
  readonly #services: Services;
  readonly #plans = new Map<string, WatchedPlan>();
  readonly #stopped = new AbortController();

  constructor(services: Services) {
    this.#services = services;
  }

  /** Observes these nodes now, or with `unseen` only those not observed since a run last touched them. */
  async observe(record: PlanRecord, nodes: readonly Placement[], which: "all" | "unseen"): Promise<void> {
    const plan = record.name;
    this.#plan(plan).record = record;
    const due = nodes.filter(
      (node) => which === "all" || this.#watched(plan, node).observation?.stamp !== stampOf(node),
    );
    if (due.length === 0) return;
    const directory = new Directory(this.#services.pool, await this.#services.store.nodes.read());
    await Promise.all(due.map((node) => this.#look(record, node, directory)));
  }

  /** Starts observing the nodes whose turn has come. Turns are spread over the period, also right after a start. */
  observeDue(record: PlanRecord): void {
    const { name: plan, nodes } = record;
    const due = nodes.filter((node) => {
      const watched = this.#watched(plan, node);
      const period = this.#periodOf(watched.phase);
      const outdated = watched.observation !== undefined && watched.observation.stamp !== stampOf(node);
      if (watched.pending || (period === watched.period && !outdated)) return false;
      watched.period = period;
      return true;
    });
    this.observe(record, due, "all").catch((err: unknown) =>
      this.#services.logger.warn({ err, plan }, "could not observe"),
    );
  }

  async statuses(record: PlanRecord): Promise<NodeStatus[]> {
    const { name: plan, nodes } = record;
    const stored = nodes.every((node) => this.#watched(plan, node).lastSeen) ? {} : await this.#stored(plan);
    return nodes.map((node) => {
      const { observation, lastSeen } = this.#watched(plan, node);
      return nodeStatus(
        record,
        node,
        observation,
        lastSeen ?? (Object.hasOwn(stored, node.name) ? stored[node.name] : undefined),
        this.#plan(plan).cordons?.get(node.name),
      );
    });
  }

  /** The node's status, if it has been observed since a run last touched it. */
  current(plan: string, node: Placement): NodeStatus | undefined {
    const { observation, lastSeen } = this.#watched(plan, node);
    const { record, cordons } = this.#plan(plan);
    if (!record || observation?.stamp !== stampOf(node)) return undefined;
    return nodeStatus(record, node, observation, lastSeen, cordons?.get(node.name));
  }

  /** Stores each node's last facts, and forgets nodes that have left their plans. */
  async save(): Promise<void> {
    const { plans, large } = this.#services.store;
    for (const [plan, watched] of this.#plans) {
      if (!watched.unsaved) continue;
      watched.unsaved = false;
      const [record, stored] = await Promise.all([plans.get(plan), this.#stored(plan)]);
      const names = new Set(record.nodes.map(({ name }) => name));
      for (const name of watched.nodes.keys()) if (!names.has(name)) watched.nodes.delete(name);
      const seen = [...watched.nodes].flatMap(([name, { lastSeen }]) => (lastSeen ? [[name, lastSeen] as const] : []));
      const nodes = Object.fromEntries([...Object.entries(stored), ...seen].filter(([name]) => names.has(name)));
      await large.put(`sightings/${plan}`, LastSeenByNodeSchema, { nodes });
    }
  }

  close(): void {
    this.#stopped.abort();
  }

  async #look(record: PlanRecord, node: Placement, directory: Directory): Promise<void> {
    const plan = record.name;
    const watched = this.#watched(plan, node);
    const stamp = stampOf(node);
    const look = async (): Promise<void> => {
      try {
        const options = { signal: this.#stopped.signal, timeoutMs: OBSERVE_TIMEOUT_MS };
        const agent = directory.agentAt(plan, node);
        const desired = (await this.#services.store.plans.find(record, node.target))?.plan;
        const planned = desired && nodeNamed(desired.spec, node.name);
        let checks: Command[] = [];
        const inStatus = desired?.spec.checks.filter((check) => check.inStatus) ?? [];
        if (desired && planned && inStatus.length > 0) {
          const { facts = create(FactsSchema) } = watched.lastSeen ?? (await agent.getFacts({}, options));
          checks = checksOf({ plan: desired, node: planned, facts }, inStatus);
        }
        const hasSnapshots = desired && planned && runsEtcd(desired, planned);
        const snapshotFolder = hasSnapshots ? desired.spec.kubernetes?.etcd.backup.folder : undefined;
        const { facts, drift, health } = await agent.getNodeState({ checks, snapshotFolder }, options);
        watched.observation = { stamp, reachable: true, drift, health };
        watched.lastSeen = create(LastSeenSchema, { unixMs: BigInt(Date.now()), facts });
        this.#plan(plan).unsaved = true;
        const cordons = facts && cordonsIn(facts);
        if (cordons) this.#plan(plan).cordons = cordons;
      } catch (caught) {
        watched.observation = { stamp, reachable: false, drift: [], health: problemsOn(node.name, caught) };
      }
    };
    if (watched.pending) {
      await watched.pending;
      if (watched.observation?.stamp === stamp) return;
    }
    watched.pending ??= look().finally(() => {
      watched.pending = undefined;
    });
    await watched.pending;
  }

  #stored(plan: string): Promise<Record<string, LastSeen>> {
    const watched = this.#plan(plan);
    // Replicas overwrite this object, so a read can fail. Little is lost: it holds only what silent nodes last said.
    watched.stored ??= this.#services.store.large.find(`sightings/${plan}`, LastSeenByNodeSchema).then(
      (found) => found?.nodes ?? {},
      () => ({}),
    );
    return watched.stored;
  }

  #plan(plan: string): WatchedPlan {
    const watched = this.#plans.get(plan) ?? { nodes: new Map(), unsaved: false };
    this.#plans.set(plan, watched);
    return watched;
  }

  #watched(plan: string, { name }: Placement): Watched {
    const { nodes } = this.#plan(plan);
    const known = nodes.get(name);
    if (known) return known;
    const phase = createHash("sha256").update(`${plan}/${name}`).digest().readUInt32BE() / 2 ** 32;
    const watched = { phase, period: this.#periodOf(phase) };
    nodes.set(name, watched);
    return watched;
  }

  #periodOf(phase: number): number {
    return Math.floor(performance.now() / this.#services.timing.observeMs + phase);
  }
}
