import { create } from "@bufbuild/protobuf";
import { parseProviderId, providerIdOf, ZONE_LABEL } from "../shared/cluster-api.ts";
import { hasFailure, KkError, toKkError } from "../shared/errors.ts";
import type { Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import { type Run, RunState } from "../shared/gen/kkctl/v1/coordinator_pb.ts";
import {
  type Claim,
  ClaimState,
  type Machine as MachineRequest,
  MachineSchema,
  type MachineSettings,
  type PoolHost,
} from "../shared/gen/kkctl/v1/machines_pb.ts";
import type { Attempts, Backoff } from "./attempts.ts";
import { described, fails, failsFor, holds, type Verdict } from "./conditions.ts";
import type { Cluster, KkctlCluster, KkctlMachine, Machine } from "./kinds.ts";
import { hostOf, kubeconfigOf, requestFor } from "./machine-request.ts";
import { CLUSTER_LABEL, type ManagementCluster } from "./management-cluster.ts";
import type { OwnObject } from "./own-objects.ts";
import type { Pool } from "./pool.ts";
import type { Goal, Runs } from "./runs.ts";
import { deleteNodesOf } from "./workload-cluster.ts";

/** What a cluster remembers from one pass to the next. All of it may be lost. */
export interface Memory {
  readonly attempts: Attempts;
  readonly runs: Runs;
  /** The inputs with which machines have passed their checks, while they wait for the pool. */
  readonly checked: Map<string, string>;
  /** The machines whose hosts a run has dealt with. That one has no claim does not show it, as claims can be lost. */
  readonly released: Set<string>;
}

/** What one pass over a cluster knows. */
export interface Pass extends Memory {
  readonly management: ManagementCluster;
  readonly pool: Pool;
  readonly infrastructure: KkctlCluster;
  readonly cluster?: Cluster;
  /** Those of the cluster's machines that stay. They outlast claims that were lost with the coordinator's state. */
  readonly providerIds: readonly string[];
  /** The cluster's settings, or why they cannot be had. */
  readonly settings: MachineSettings | KkError;
}

/** The run that a machine needs. */
export type Need = { readonly goal: Goal } & (
  | { readonly kind: "release"; readonly isOverdue: boolean; readonly unclaimed?: MachineRequest }
  | { readonly kind: "provision"; readonly request: MachineRequest }
  | { readonly kind: "configure" }
);

/** What a pass has found for one machine. `outdated` says why a running one lacks the cluster's settings. */
export interface Finding {
  readonly need?: Need;
  readonly outdated?: readonly Problem[];
}

const DEAD_HOST_SECONDS = 300;
/** A check changes nothing, and what it waits for may come at any time. */
const AFTER_CHECK: Backoff = { firstMs: 5000, longestMs: 60_000 };
/** The first check of a version downloads its programs. */
const CHECK_TIMEOUT_MS = 20 * 60_000;

/** A deleted machine goes in the very pass that gives its host to the next, so it must not keep its Node there. */
export function providerIdsInUse(machines: readonly KkctlMachine[]): string[] {
  return machines.flatMap(({ metadata, spec }) => (metadata.deletionTimestamp ? [] : (spec?.providerID ?? [])));
}

/** Brings a machine's status up to date from the pool, and says what is to be done for it. */
export async function reconcileMachine(
  own: OwnObject<KkctlMachine>,
  machine: Machine | undefined,
  pass: Pass,
): Promise<Finding> {
  const { providerID = "" } = own.object.spec ?? {};
  const { plan = pass.pool.plan } = parseProviderId(providerID) ?? {};
  if (plan !== pass.pool.plan) {
    const message = `The machine's host is in the pool ${plan}, and the credentials are for ${pass.pool.plan}.`;
    await own.report({ Ready: fails("OtherPool", `${message}\nRemedy: Put the earlier credentials back.`) });
    return {};
  }
  const host = pass.pool.hosts.find(({ claim }) => claim?.id === own.id && claim.name === own.fullName);
  if (own.isDeleted) return { need: await release(own, host, pass) };
  if (host?.claim?.state === ClaimState.PROVISIONED) return keep(own, host, host.claim, pass);
  return { need: await provision(own, machine, host, pass) };
}

async function release(
  own: OwnObject<KkctlMachine>,
  host: PoolHost | undefined,
  pass: Pass,
): Promise<Need | undefined> {
  const { pool, attempts, runs, released, infrastructure } = pass;
  const isDone = (claim: Claim | undefined): boolean => !claim || claim.state === ClaimState.SET_ASIDE;
  const name = host?.name ?? (released.has(own.id) ? undefined : hostOf(own.object, false));
  const waiting = `Waiting for run ${pool.activeRun}, which holds the pool.`;
  if (name === undefined || (host && isDone(host.claim))) {
    // A run that is still making its checks may be about to claim a host for this machine.
    if (pool.activeRun !== "") return void (await own.report({ Ready: fails("Deleting", waiting) }));
    await own.letGo();
    released.delete(own.id);
    return undefined;
  }
  const waitedMs = Date.now() - Date.parse(own.object.metadata.deletionTimestamp ?? "");
  const isOverdue = waitedMs >= (infrastructure.spec.deadHostTimeoutSeconds ?? DEAD_HOST_SECONDS) * 1000;
  const goal = {
    machineId: own.id,
    key: `release ${own.id}`,
    inputs: `${pool.revision} ${isOverdue}`,
    isMet: (claim: Claim | undefined, { state }: Run) => isDone(claim) && (!!host || state === RunState.SUCCEEDED),
    onMet: () => released.add(own.id),
  };
  const problems = attempts.problemsOf(goal.key, goal.inputs);
  const isHeldUp = pool.activeRun !== "" && host?.claim?.state === ClaimState.PROVISIONING && !runs.workingOn(goal.key);
  const wayOn = `Remedy: If a bootstrap hangs there, \`kkctl runs cancel ${pool.activeRun}\` ends the wait.`;
  const doing = isHeldUp ? `${waiting}\n${wayOn}` : `Resetting the host ${name}.`;
  await own.report({ Ready: problems ? failsFor(problems) : fails("Deleting", doing) });
  if (runs.workingOn(goal.key) || !attempts.isDue(goal.key, goal.inputs)) return undefined;
  const { namespace, labels } = own.object.metadata;
  const about = { id: own.id, name: own.fullName, cluster: `${namespace}/${labels?.[CLUSTER_LABEL]}`, host: name };
  return { kind: "release", goal, isOverdue, unclaimed: host ? undefined : create(MachineSchema, about) };
}

/** A running machine stays Ready whatever becomes of its agent or its settings. Its Node says whether it works. */
async function keep(own: OwnObject<KkctlMachine>, host: PoolHost, claim: Claim, pass: Pass): Promise<Finding> {
  const { pool, settings, attempts, runs } = pass;
  await own.protect();
  const providerID = providerIdOf(pool.plan, host.name);
  if (own.object.spec?.providerID !== providerID) await own.patch({ spec: { providerID } });
  const revision = settings instanceof KkError ? undefined : settings.revision;
  const isMet = (now: Claim | undefined): boolean => now?.settings === revision;
  const goal = { machineId: own.id, key: `configure ${own.id}`, inputs: `${revision} ${pool.revision}`, isMet };
  const outdated = settings instanceof KkError ? settings.problems : attempts.problemsOf(goal.key, goal.inputs);
  const pending = outdated ? failsFor(outdated) : fails("Applying", "The machine waits for its turn.");
  const verdicts = {
    Ready: holds("Ready"),
    SettingsApplied: isMet(claim) ? holds("Applied") : pending,
    HostHealthy: hasFailure(host.health) ? failsFor(host.health) : holds("Healthy", described(host.health)),
  };
  await own.report(verdicts, { ...statusOn(host), initialization: { provisioned: true } });
  if (isMet(claim)) return {};
  // Without the Cluster, the settings lack its ranges.
  const isDue =
    pass.cluster && revision !== undefined && !runs.workingOn(goal.key) && attempts.isDue(goal.key, goal.inputs);
  return { need: isDue ? { kind: "configure", goal } : undefined, outdated };
}

async function provision(
  own: OwnObject<KkctlMachine>,
  machine: Machine | undefined,
  host: PoolHost | undefined,
  pass: Pass,
): Promise<Need | undefined> {
  const { pool, cluster, infrastructure, settings, attempts, runs, checked, management } = pass;
  const say = async (Ready: Verdict): Promise<undefined> => {
    // A machine that has booted runs on while it gets a lost claim back.
    const hasBooted = own.object.spec?.providerID !== undefined;
    const verdicts = {
      Ready: hasBooted && Ready.reason !== "HostClaimed" ? undefined : Ready,
      HostHealthy: hasBooted ? ({ ...Ready, status: "Unknown" } as const) : undefined,
    };
    await own.report(verdicts, host && statusOn(host));
  };
  if (!machine || !cluster) return say(fails("WaitingForMachine", "No Machine of a Cluster owns it yet."));
  if (!cluster.status?.initialization?.infrastructureProvisioned) return say(fails("WaitingForClusterInfrastructure"));
  if (!machine.spec.bootstrap?.dataSecretName) return say(fails("WaitingForBootstrapData"));
  if (settings instanceof KkError) return say(failsFor(settings.problems));

  const free = host ? [] : pool.hosts.filter(({ claim }) => !claim).map(({ name }) => name);
  const versions = [settings.revision, pool.revision, own.object.metadata.generation, machine.metadata.generation];
  const [key, inputs] = [`provision ${own.id}`, versions.join()];
  // A host that has come free is worth a new check, and is no reason to repeat a run that failed.
  const [checkKey, checkInputs] = [`check ${own.id}`, [...versions, ...free].join()];
  const run = runs.workingOn(key) ?? (host && pool.activeRun);
  if (run) return say(fails("Provisioning", `\`kkctl runs watch ${run}\` follows it.`));
  const failure = attempts.problemsOf(checkKey, checkInputs) ?? attempts.problemsOf(key, inputs);
  if (failure && !(attempts.isDue(checkKey, checkInputs) && attempts.isDue(key, inputs))) return say(failsFor(failure));

  try {
    const request = await requestFor({ own, machine, cluster, infrastructure, isClaimed: !!host }, management);
    if (checked.get(own.id) !== checkInputs) {
      if (!own.object.status?.conditions?.some(({ reason }) => reason === "NoFreeHost") && !failure)
        await say(fails("Checking", "kkctl is looking for a host, and proving that it can pull every image."));
      const question = { plan: pool.plan, settings, machine: request };
      const { problems } = await pool.client.checkMachine(question, { timeoutMs: CHECK_TIMEOUT_MS });
      if (hasFailure(problems)) throw new KkError(problems);
      attempts.forget(checkKey);
      checked.set(own.id, checkInputs);
    }
    if (request.joins && pool.activeRun === "") {
      const vacant = free.map((name) => providerIdOf(pool.plan, name)).filter((id) => !pass.providerIds.includes(id));
      await deleteNodesOf(vacant, await kubeconfigOf(cluster, management));
    }
    await say(fails("WaitingForPool", "The checks have passed. Runs on one pool take turns."));
    const isMet = (claim: Claim | undefined): boolean => claim?.state === ClaimState.PROVISIONED;
    return { kind: "provision", request, goal: { machineId: own.id, key, inputs, isMet } };
  } catch (caught) {
    const { problems } = toKkError(caught);
    attempts.fail(checkKey, checkInputs, problems, AFTER_CHECK);
    return say(failsFor(problems));
  }
}

function statusOn({ name, labels, claim }: PoolHost): KkctlMachine["status"] & object {
  const addresses = [
    { type: "InternalIP", address: claim?.address ?? "" },
    { type: "Hostname", address: name },
  ] as const;
  return { host: name, addresses: [...addresses], failureDomain: labels[ZONE_LABEL] };
}
