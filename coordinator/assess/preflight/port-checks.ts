import pLimit, { type LimitFunction } from "p-limit";
import { distributionOf } from "../../../compile/core/plan.ts";
import { fileStep } from "../../../compile/core/steps.ts";
import { groupBy, memoised } from "../../../shared/collections.ts";
import { problem, problemsOn } from "../../../shared/errors.ts";
import type { PortTarget } from "../../../shared/gen/kkctl/v1/agent_pb.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { ETCD_UNIT } from "../../../shared/product.ts";
import { someOf } from "../../../shared/words.ts";
import type { AgentClient } from "../../agents/pool.ts";
import type { OperationContext } from "../context.ts";
import type { Cluster, ClusterNode } from "./check.ts";
import { firewallCommands, willOpenFirewall } from "./firewall.ts";
import { boundPorts, type Connection, routesToProve, trustRoutes, tunnelRoutes } from "./required-ports.ts";

const CALLS_AT_ONCE = 128;
const CALL_TIMEOUT_MS = 60_000;
const DIAL_TIMEOUT_MS = 4000;
/** An agent closes the ports by itself after this long, in case the coordinator dies during the check. */
const HOLD_SECONDS = 300;

/** The kernel cuts a process's name to 15 characters. */
const KUBERNETES_PROCESS = /^(kubelet|kube-apiserver|kube-scheduler|kube-controller|etcd|haproxy|k3s[\w-]*) /;

export type PortCheckContext = Pick<OperationContext, "agent" | "signal" | "note" | "recorded"> & {
  /** Whether a run holds the plan. Only a caller that has no lease gives this. */
  readonly isHeld?: () => Promise<boolean>;
};
type Blocked = Connection & { readonly error: string };

/** One check at a time for each plan. An agent holds one set of ports, so a second check would close the first's. */
const turns = new Map<string, LimitFunction>();

/** Opens the ports on the nodes that are about to join, and has the nodes connect as the cluster will. */
export async function checkPorts(cluster: Cluster, context: PortCheckContext): Promise<Problem[]> {
  const joining = cluster.peers.filter((member) => boundPorts(cluster, member).length > 0);
  if (joining.length === 0) return [];
  return memoised(turns, cluster.plan.name, () => pLimit(1))(async () => {
    // A run may be starting programs on these ports.
    if (await context.isHeld?.()) return [];
    return tryPorts(cluster, joining, context);
  });
}

async function tryPorts(
  cluster: Cluster,
  joining: readonly ClusterNode[],
  context: PortCheckContext,
): Promise<Problem[]> {
  context.note("checking ports between nodes");
  const options = { signal: context.signal, timeoutMs: CALL_TIMEOUT_MS };
  const limit = pLimit(CALLS_AT_ONCE);
  const problems: Problem[] = [];
  const silent = new Set<ClusterNode>();
  const onAgent = (member: ClusterNode, call: (agent: AgentClient) => Promise<void>): Promise<void> =>
    limit(async () => call(await context.agent(cluster.plan, member.target.node))).catch((caught: unknown) => {
      silent.add(member);
      problems.push(...problemsOn(member.name, caught));
    });

  const taken = new Map<ClusterNode, Record<number, string>>();
  const tunnels = tunnelRoutes(cluster);
  const answering = new Set<ClusterNode>();
  const hold = (member: ClusterNode): Promise<void> =>
    onAgent(member, async (agent) => {
      const udp = tunnels.filter(({ to }) => to === member).map(endOf);
      const held = await agent.holdPorts({ ports: boundPorts(cluster, member), udp, seconds: HOLD_SECONDS }, options);
      taken.set(member, held.taken);
      if (held.answering.length > 0) answering.add(member);
    });

  const errorOn = new Map<Connection, string>();
  const noteErrors = (routes: readonly Connection[], failed: readonly PortTarget[]): void => {
    const errors = new Map(failed.map(({ address, port, error }) => [`${address} ${port}`, error]));
    for (const route of routes) {
      const error = errors.get(`${route.to.address} ${route.port}`);
      if (error !== undefined) errorOn.set(route, error);
    }
  };
  const dial = (routes: readonly [Connection, ...Connection[]]): Promise<void> =>
    onAgent(routes[0].from, async (agent) => {
      const [tcp, udp] = [routes.filter((route) => !route.udp), routes.filter((route) => route.udp)];
      const request = { targets: tcp.map(endOf), udp: udp.map(endOf), timeoutMs: DIAL_TIMEOUT_MS };
      const { failed, failedUdp } = await agent.dialPorts(request, options);
      noteErrors(tcp, failed);
      noteErrors(udp, failedUdp);
    });

  // This call cannot be cancelled, and may fail: an agent closes the ports in any case when a task starts.
  const closePorts = async ({ target }: ClusterNode): Promise<unknown> =>
    (await context.agent(cluster.plan, target.node)).holdPorts({}, { timeoutMs: DIAL_TIMEOUT_MS });

  await Promise.all(joining.map(hold));
  const trust = trustRoutes(cluster);
  // A port that is taken, or that no agent opened, would tell nothing about the way to it.
  const answered = tunnels.filter(({ to }) => answering.has(to));
  const routes = [...routesToProve(cluster), ...trust.routes, ...trust.controls, ...answered].filter(
    ({ from, to, port }) =>
      !silent.has(from) && !silent.has(to) && !willOpenFirewall(to) && taken.get(to)?.[port] === undefined,
  );
  await Promise.all(groupBy(routes, ({ from }) => from.name).map(dial));
  // A run that began meanwhile, on another replica, may have opened the ports for itself.
  if (await context.isHeld?.()) return [];
  await Promise.allSettled([...taken.keys()].map((member) => limit(closePorts, member)));
  context.signal.throwIfAborted();

  // The node that makes the control connections gets none itself, so it is judged by those to the other nodes.
  const closed = new Set(trust.controls.filter((route) => errorOn.has(route)).flatMap(({ from, to }) => [from, to]));
  for (const route of [...trust.controls, ...trust.routes.filter(({ to }) => closed.has(to))]) errorOn.delete(route);
  const blocked = [...errorOn].map(([route, error]) => ({ ...route, error }));

  return [
    ...problems,
    ...joining.flatMap((member) => takenProblems(member, taken.get(member) ?? {})),
    ...groupBy(blocked, ({ to, port }) => `${to.name} ${port}`).flatMap(blockedProblems),
  ];
}

function endOf({ to, port }: Connection): { address: string; port: number } {
  return { address: to.address, port };
}

function takenProblems({ name, target }: ClusterNode, taken: Record<number, string>): Problem[] {
  // What an init or join of ours left half done is cleared by the next attempt.
  const { plan, node, facts } = target;
  const units = [...distributionOf(plan).units(node), ETCD_UNIT];
  const ourAttempt = units.some((unit) => facts.owned.includes(fileStep(`/etc/systemd/system/${unit}`, "").id));
  return Object.entries(taken)
    .filter(([, holder]) => !(ourAttempt && KUBERNETES_PROCESS.test(holder)))
    .map(([port, holder]) =>
      problem({
        code: "port-taken",
        message: `port ${port} is taken by ${holder || "another process"}`,
        remedy: "Stop that process and keep it from starting at boot, or move it to another port.",
        nodes: [name],
      }),
    );
}

function blockedProblems(group: readonly [Blocked, ...Blocked[]]): Problem[] {
  const { to, port, udp, error } = group[0];
  const commands = firewallCommands(to);
  const open = commands
    ? `On ${to.name}, run \`${commands}\`.`
    : `Allow ${udp ? "UDP" : "TCP"} port ${port} in the firewalls and security groups between them.`;
  return [
    problem({
      code: "port-blocked",
      message: `${someOf(group.map(({ from }) => from.name).sort())} cannot reach ${udp ? "UDP " : ""}port ${port} at ${to.address}: ${error}`,
      remedy: to.joined ? `${open} If it is allowed already, see why Kubernetes does not listen on it.` : open,
      nodes: [to.name],
    }),
  ];
}
