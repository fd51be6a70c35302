import { distributionOf, type Plan } from "../../compile/core/plan.ts";
import type { Surveyed } from "../../compile/core/target.ts";
import { TIME_PROGRAMS } from "../../compile/host/time.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { CONFIG_FILE } from "../../shared/containerd/names.ts";
import { debtOf } from "../../shared/debts.ts";
import { DAEMON_FILE } from "../../shared/docker/names.ts";
import { problemsOn } from "../../shared/errors.ts";
import type { Change, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { KUBELET_FOLDER } from "../../shared/kubeadm.ts";
import { createRedactor, redactProblem, secretsIn } from "../../shared/redact.ts";
import { ConnectionFailed, REFUSED } from "../agents/connection-failed.ts";
import type { OperationContext } from "./context.ts";

const FACTS_TIMEOUT_MS = 30_000;

export interface Unreachable {
  readonly plan: Plan;
  readonly node: PlanNode;
  readonly problems: readonly Problem[];
  /** Set if the host is up, and nothing listens on the agent's port. */
  readonly portClosed?: boolean;
}

export interface Survey {
  /** The nodes that answered, in the order in which they were given. */
  readonly found: readonly Surveyed[];
  readonly unreachable: readonly Unreachable[];
  /** Moves each node's clock in its facts on to now, keeping its skew. */
  advanceClocks(): void;
}

export interface Inspection {
  readonly changes: Change[];
  readonly problems: Problem[];
  readonly ledgerCurrent: boolean;
  /** For a review: a digest of what each step would replace, by its id. An agent of an earlier release gives none. */
  readonly fingerprints?: Readonly<Record<string, string>>;
  /** The steps among `changes` that are only owed a restart or a verification. */
  readonly unfinished?: readonly string[];
}

/** A folder that fills up, with the program that fills it and the plan field that moves it, if there is one. */
export interface DataFolder {
  readonly of: "runtime" | "kubelet" | "etcd";
  readonly path: string;
  readonly field?: string;
}

// The first look at a large binary hashes it, which can be slow.
const INSPECT_TIMEOUT_MS = 120_000;
const CLUSTER_PROGRAMS = ["conntrack", "socat", "iptables", "ip", "kubeadm", "runc", "crictl", "openssl", "curl"];

/** Asks every node for its facts, at once. With `forMachines`, any of them may be about to get a machine. */
export async function survey(
  plan: Plan,
  nodes: readonly PlanNode[],
  context: OperationContext,
  { forMachines = false } = {},
): Promise<Survey> {
  const [ofPlan, ofMachine] = [factsRequest(plan), machineFactsRequest(plan)];
  const placements = new Map(context.stored?.record?.nodes.map((placed) => [placed.name, placed]));
  const skews = new Map<Facts, number>();
  const ask = async (node: PlanNode): Promise<Surveyed | Unreachable> => {
    try {
      const agent = await context.agent(plan, node);
      const asked = Date.now();
      const request = forMachines || placements.get(node.name)?.claim ? ofMachine : ofPlan;
      const { facts } = await agent.getFacts(request, { signal: context.signal, timeoutMs: FACTS_TIMEOUT_MS });
      if (!facts?.host) throw new Error("the agent sent no facts");
      // A slow answer is not skew: only a time outside the call counts.
      const clock = Number(facts.host.clockUnixMs);
      skews.set(facts, clock - Math.min(Math.max(clock, asked), Date.now()));
      facts.debt = debtOf(facts, placements.get(node.name));
      return { plan, node, facts };
    } catch (caught) {
      const portClosed = caught instanceof ConnectionFailed && caught.reason === REFUSED;
      return { plan, node, problems: problemsOn(node.name, caught), portClosed };
    }
  };
  const answers = await Promise.all(nodes.map(ask));
  context.signal.throwIfAborted();
  return {
    found: answers.filter((answer) => "facts" in answer),
    unreachable: answers.filter((answer) => "problems" in answer),
    advanceClocks: (): void => {
      for (const [{ host }, skew] of skews) if (host) host.clockUnixMs = BigInt(Date.now() + skew);
    },
  };
}

/** Asks a node's agent what these steps would change. A failure is returned as a problem, not thrown. */
export async function inspect(
  { plan, node }: Surveyed,
  request: { steps: Step[]; secrets: string[]; summariesOnly?: boolean },
  context: OperationContext,
): Promise<Inspection> {
  try {
    const agent = await context.agent(plan, node);
    const secrets = secretsIn(request.steps, request.secrets);
    const answer = await agent.inspect(
      { ...request, secrets, fingerprint: context.reviewing ? pathsById(request.steps) : {} },
      { signal: context.signal, timeoutMs: INSPECT_TIMEOUT_MS },
    );
    // The agent blanks only its own node's secrets.
    const redact = createRedactor(request.secrets);
    return {
      ledgerCurrent: answer.ledgerCurrent,
      fingerprints: answer.fingerprints,
      unfinished: answer.unfinished,
      changes: answer.changes.map((change) => ({ ...change, diff: redact(change.diff) })),
      problems: answer.problems.map((found) => ({ ...redactProblem(found, redact), nodes: [node.name] })),
    };
  } catch (caught) {
    return { changes: [], problems: problemsOn(node.name, caught), ledgerCurrent: false };
  }
}

/** The steps as an agent is asked to fingerprint them: by id, each with the path that it names, if it names one. */
export function pathsById(steps: readonly Step[]): Record<string, string> {
  const pathOf = ({ kind }: Step): string => {
    if (kind.case === "file" || kind.case === "block") return kind.value.path;
    if (kind.case === "docker") return DAEMON_FILE;
    return kind.case === "containerd" ? CONFIG_FILE : "";
  };
  return Object.fromEntries(steps.map((step) => [step.id, pathOf(step)]));
}

export function factsByName(surveyed: readonly Surveyed[]): Map<string, Facts> {
  return new Map(surveyed.map(({ node, facts }) => [node.name, facts]));
}

export function asWarnings(unreachable: readonly Unreachable[], remedy: string): Problem[] {
  return unreachable.flatMap(({ problems }) => problems.map((found) => ({ ...found, remedy, warning: true })));
}

export function dataFolders(plan: Plan): DataFolder[] {
  const kubernetes = kubernetesOf(plan);
  const etcd = distributionOf(plan).etcdDataFolder(kubernetes);
  return [
    { of: "runtime", ...plan.runtime.dataFolder(plan.spec) },
    { of: "kubelet", path: kubernetes.kubelet.dataDir, field: "kubernetes.kubelet.dataDir" },
    ...(etcd === undefined ? [] : [{ of: "etcd", path: etcd, field: "kubernetes.etcd.dataDir" } as const]),
  ];
}

function machineFactsRequest({ runtime, spec }: Plan): { programs: string[]; folders: string[] } {
  return {
    programs: [...CLUSTER_PROGRAMS, "NetworkManager", ...TIME_PROGRAMS],
    folders: [runtime.dataFolder(spec).path, KUBELET_FOLDER, "/var/lib/etcd"],
  };
}

/** What preflight and the compiler need to know of each node, beyond the facts that always come. */
export function factsRequest(plan: Plan): { programs: string[]; folders: string[] } {
  const time = plan.spec.time?.servers.length ? TIME_PROGRAMS : [];
  if (!plan.spec.kubernetes) return { programs: ["runc", ...time], folders: [] };
  return {
    programs: [...CLUSTER_PROGRAMS, "NetworkManager", "mount.nfs", ...time],
    folders: dataFolders(plan).map(({ path }) => path),
  };
}
