import { meetsAll, ZONE_LABEL } from "../shared/cluster-api.ts";
import { groupProblems, KkError, toKkError } from "../shared/errors.ts";
import { ClaimState } from "../shared/gen/kkctl/v1/machines_pb.ts";
import type { Logger } from "../shared/log.ts";
import { constantLabel, counted } from "../shared/words.ts";
import { Attempts } from "./attempts.ts";
import { fails, failsFor, holds, type Verdict } from "./conditions.ts";
import type { Cluster, KkctlCluster, KkctlMachine, Machine } from "./kinds.ts";
import { requirementsOf } from "./machine-request.ts";
import { type Finding, type Memory, type Need, type Pass, providerIdsInUse, reconcileMachine } from "./machines.ts";
import {
  CLUSTER_LABEL,
  type ManagementCluster,
  type Own,
  ownerOf,
  type Scope,
  WATCH_FILTER_LABEL,
} from "./management-cluster.ts";
import type { Metrics } from "./metrics.ts";
import { OwnObject } from "./own-objects.ts";
import { type Pool, withPool } from "./pool.ts";
import { Runs } from "./runs.ts";
import { settingsOf } from "./settings.ts";

export interface Surroundings {
  readonly management: ManagementCluster;
  readonly scope: Scope;
  readonly logger: Logger;
  readonly metrics: Metrics;
}

/** `busy` asks for the next pass soon, and `gone` for none until an object changes. */
export type Outcome = "busy" | "settled" | "gone";

interface Objects {
  readonly cluster?: Cluster;
  readonly infrastructure: OwnObject<KkctlCluster>;
  /** Those that are not paused. */
  readonly machines: readonly OwnObject<KkctlMachine>[];
  readonly owners: readonly Machine[];
  readonly providerIds: readonly string[];
}

const PAUSED = "cluster.x-k8s.io/paused";
/** Another program looks after a KkctlCluster that has this, and the provider only after its machines. */
const MANAGED_BY = "cluster.x-k8s.io/managed-by";

/**
 * Reconciles one Cluster's KkctlCluster and KkctlMachines together, as they share a pool, and a pool has one run at a time.
 * A pass waits for no run: it starts one, and a later pass finds in the pool what that has done.
 */
export class ClusterReconciler {
  readonly #namespace: string;
  readonly #name: string;
  readonly #surroundings: Surroundings;
  readonly #memory: Memory;

  constructor(namespace: string, name: string, surroundings: Surroundings) {
    this.#namespace = namespace;
    this.#name = name;
    this.#surroundings = surroundings;
    const attempts = new Attempts();
    this.#memory = {
      attempts,
      runs: new Runs(attempts, surroundings.logger, surroundings.metrics),
      checked: new Map(),
      released: new Set(),
    };
  }

  async reconcile(): Promise<Outcome> {
    const { management } = this.#surroundings;
    const [namespace, ofCluster] = [this.#namespace, `${CLUSTER_LABEL}=${this.#name}`];
    const [cluster, infrastructures, all, owners] = await Promise.all([
      management.get("Cluster", namespace, this.#name),
      management.list("KkctlCluster", namespace),
      management.list("KkctlMachine", namespace, ofCluster),
      management.list("Machine", namespace, ofCluster),
    ]);
    const found = infrastructures.find((one) => ownerOf(one, "Cluster") === this.#name);
    if (!found && all.length === 0) return "gone";
    if (found && !this.#isInScope(found)) return "gone";
    const machines = await this.#unpaused(
      all.filter((one) => this.#isInScope(one)),
      cluster,
    );
    if (!found) {
      const Ready = fails("WaitingForClusterInfrastructure", "The Cluster owns no KkctlCluster.");
      await Promise.all(machines.filter(isUnprovisioned).map((one) => one.report({ Ready })));
      return "settled";
    }
    const infrastructure = new OwnObject(management, found);
    const isActive =
      found.metadata.annotations?.[MANAGED_BY] === undefined && (await this.#unpaused([found], cluster))[0];
    if (isActive && (await this.#isFinished(isActive, all.length))) return "gone";
    if (!isActive && machines.length === 0) return "settled";
    const providerIds = providerIdsInUse(all);
    const objects = { cluster, infrastructure: isActive || infrastructure, machines, owners, providerIds };
    return this.#withPool(objects, Boolean(isActive));
  }

  #isInScope({ metadata }: Own): boolean {
    const { watchFilter } = this.#surroundings.scope;
    return !watchFilter || metadata.labels?.[WATCH_FILTER_LABEL] === watchFilter;
  }

  /** Tells each object whether it is paused, and gives those that are not. */
  async #unpaused<Kind extends Own>(
    objects: readonly Kind[],
    cluster: Cluster | undefined,
  ): Promise<OwnObject<Kind>[]> {
    const active: OwnObject<Kind>[] = [];
    for (const object of objects) {
      const own = new OwnObject(this.#surroundings.management, object);
      const Paused = pauseOf(object, cluster);
      await own.report({ Paused });
      if (Paused.status === "False") active.push(own);
    }
    return active;
  }

  /** A KkctlCluster outlasts its machines, whose hosts are reset with its credentials. */
  async #isFinished(infrastructure: OwnObject<KkctlCluster>, machines: number): Promise<boolean> {
    if (!infrastructure.isDeleted) await infrastructure.protect();
    else if (machines === 0) await infrastructure.letGo();
    else
      await infrastructure.report({ Ready: fails("Deleting", `It waits for ${counted(machines, "machine")} to go.`) });
    return infrastructure.isDeleted && machines === 0;
  }

  async #withPool(objects: Objects, reportsCluster: boolean): Promise<Outcome> {
    const { infrastructure, machines } = objects;
    try {
      return await withPool(infrastructure.object, this.#surroundings.management, (pool) =>
        this.#reconcileIn(pool, objects, reportsCluster),
      );
    } catch (caught) {
      if (!(caught instanceof KkError)) throw caught;
      const Ready = failsFor(caught.problems);
      if (reportsCluster) await infrastructure.report({ Ready });
      for (const machine of machines)
        await machine.report(isUnprovisioned(machine) ? { Ready } : { HostHealthy: { ...Ready, status: "Unknown" } });
      return "settled";
    }
  }

  async #reconcileIn(pool: Pool, objects: Objects, reportsCluster: boolean): Promise<Outcome> {
    const { management, metrics } = this.#surroundings;
    const { cluster, infrastructure, machines, owners, providerIds } = objects;
    countHosts(pool, metrics);
    await this.#memory.runs.conclude(pool);
    const settings = await settingsOf(infrastructure.object, cluster, management).catch(toKkError);
    const known = { cluster, infrastructure: infrastructure.object, settings, providerIds };
    const pass = { ...this.#memory, ...known, management, pool };
    const reconciling = machines.map((own) => {
      const owner = owners.find(({ metadata }) => metadata.name === ownerOf(own.object, "Machine"));
      return reconcileMachine(own, owner, pass);
    });
    // No write of this pass may outlast it, whichever machine has failed.
    await Promise.allSettled(reconciling);
    const findings = await Promise.all(reconciling);
    if (reportsCluster && !infrastructure.isDeleted) await reportCluster(infrastructure, findings, pass);
    const needs = findings.flatMap(({ need }) => need ?? []);
    if (pool.activeRun === "") await startRun(needs, machines, pass);
    return needs.length > 0 || pool.activeRun !== "" ? "busy" : "settled";
  }
}

/** A Cluster that is removed while it is paused has been moved or given up on purpose, and its hosts must run on. */
function pauseOf({ metadata, status }: Own, cluster: Cluster | undefined): Verdict {
  if (cluster?.spec.paused || metadata.annotations?.[PAUSED] !== undefined) return holds("Paused");
  const wasPaused = status?.conditions?.some((one) => one.type === "Paused" && one.status === "True");
  if (cluster || !wasPaused) return fails("NotPaused");
  const remedy = "Remove this object's finalizer. If its host is to be reset, run `kkctl machines release`.";
  return holds("Paused", `Its Cluster went while it was paused.\nRemedy: ${remedy}`);
}

function isUnprovisioned({ object, isDeleted }: OwnObject<KkctlMachine>): boolean {
  return isDeleted || object.spec?.providerID === undefined;
}

async function reportCluster(own: OwnObject<KkctlCluster>, findings: readonly Finding[], pass: Pass): Promise<void> {
  const { settings, pool } = pass;
  if (settings instanceof KkError) return own.report({ Ready: failsFor(settings.problems) });
  const selector = requirementsOf(own.object.spec.hostSelector);
  const zones = pool.hosts.flatMap(({ labels }) => (meetsAll(labels, selector) && labels[ZONE_LABEL]) || []);
  const failureDomains = [...new Set(zones)].sort().map((name) => ({ name, controlPlane: true }));
  const outdated = groupProblems(findings.flatMap((finding) => finding.outdated ?? []));
  await own.report(
    { Ready: outdated.length > 0 ? failsFor(outdated) : holds("Ready") },
    { initialization: { provisioned: true }, failureDomains },
  );
}

/** Starts one run, for all machines that need the same. Hosts are given back first, as others may be waiting for them. */
async function startRun(
  needs: readonly Need[],
  machines: readonly OwnObject<KkctlMachine>[],
  pass: Pass,
): Promise<void> {
  const { pool, settings, runs, checked } = pass;
  const { plan } = pool;
  const ofKind = <Kind extends Need["kind"]>(kind: Kind): Extract<Need, { kind: Kind }>[] =>
    needs.filter((need): need is Extract<Need, { kind: Kind }> => need.kind === kind);
  const [releasing, provisioning, configuring] = [ofKind("release"), ofKind("provision"), ofKind("configure")];
  const goalsOf = (some: readonly Need[]): Need["goal"][] => some.map(({ goal }) => goal);
  const idsOf = (some: readonly Need[]): string[] => some.map(({ goal }) => goal.machineId);
  if (releasing.length > 0) {
    const overdueIds = idsOf(releasing.filter((one) => one.isOverdue));
    const unclaimed = releasing.flatMap((one) => one.unclaimed ?? []);
    const value = { plan, machineIds: idsOf(releasing), overdueIds, unclaimed };
    return runs.start(pool, { case: "releaseHosts", value }, goalsOf(releasing));
  }
  if (settings instanceof KkError) return;
  if (provisioning.length > 0) {
    // The finalizer comes before the claim, and no sooner: a machine that never had a host goes without the coordinator.
    await Promise.all(machines.filter(({ id }) => idsOf(provisioning).includes(id)).map((own) => own.protect()));
    for (const id of idsOf(provisioning)) checked.delete(id);
    const value = { plan, settings, machines: provisioning.map(({ request }) => request) };
    return runs.start(pool, { case: "provision", value }, goalsOf(provisioning));
  }
  if (configuring.length === 0) return;
  const value = { plan, settings, machineIds: idsOf(configuring) };
  return runs.start(pool, { case: "configureMachines", value }, goalsOf(configuring));
}

function countHosts({ plan, hosts }: Pool, metrics: Metrics): void {
  const { UNSPECIFIED, PROVISIONING, PROVISIONED, RELEASING, SET_ASIDE } = ClaimState;
  for (const state of [UNSPECIFIED, PROVISIONING, PROVISIONED, RELEASING, SET_ASIDE]) {
    const label = state === UNSPECIFIED ? "free" : constantLabel(ClaimState[state]);
    metrics.hosts.set(
      { plan, state: label },
      hosts.filter(({ claim }) => (claim?.state ?? UNSPECIFIED) === state).length,
    );
  }
}
