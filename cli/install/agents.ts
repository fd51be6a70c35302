import pLimit from "p-limit";
import type { CoordinatorClient } from "../../client/connect.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { KkError, problem, problemsOn, toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { AgentState, type NodeReach } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { poll } from "../../shared/poll.ts";
import type { LoadedPlan } from "../../supply/plan-files/read-plan.ts";
import { Meter } from "../../supply/progress.ts";
import type { EnsureOptions } from "./ensure.ts";
import { diagnoseAgent, installAgent } from "./install.ts";
import type { SshLogins } from "./logins.ts";
import { type HostProbe, probeHost, setClock } from "./probe.ts";
import { type Release, releasesFor } from "./release.ts";

interface Site {
  readonly client: CoordinatorClient;
  readonly logins: SshLogins;
  readonly loaded: LoadedPlan;
}

/** A node whose agent the coordinator cannot use, and why not. */
interface Unready {
  readonly node: PlanNode;
  readonly reach: NodeReach;
}

interface Candidate extends Unready {
  readonly probe: HostProbe;
  /** Whether the right agent listens there. The fault is then on the way to it, and a new agent would mend nothing. */
  readonly sound: boolean;
  readonly release?: Release;
}

const PROBES_AT_ONCE = 32;
const INSTALLS_AT_ONCE = 8;
const START_TIMEOUT_MS = 45_000;

/**
 * Installs agents over SSH. It probes every node before it changes any, and reports all failures at once, along with
 * `refusals`. It gives the nodes as the coordinator finds them afterwards.
 */
export async function installAgents(
  site: Site,
  unready: readonly Unready[],
  refusals: readonly Problem[],
  { skipUnreachable = false, takeOver = false }: EnsureOptions,
): Promise<NodeReach[]> {
  const { client, logins, loaded } = site;
  const { plan } = loaded;
  const releaseFor = releasesFor(loaded);
  const portOf = (node: PlanNode): number => node.agentPort ?? plan.spec.agent.port;
  const problems = [...refusals];
  const meter = new Meter();

  async function onEach<Item extends Unready, Result>(
    items: readonly Item[],
    { atOnce, step = "" }: { readonly atOnce: number; readonly step?: string },
    work: (item: Item) => Promise<Result>,
  ): Promise<Result[]> {
    const results = await pLimit(atOnce).map(items, async (item) => {
      try {
        return [await work(item)];
      } catch (caught) {
        const { name } = item.node;
        const silent = isSilence(caught, item.reach);
        for (const found of problemsOn(name, caught)) {
          const remedy = silent ? `${found.remedy} To go on without it, add --skip-unreachable.` : found.remedy;
          if (silent && skipUnreachable) meter.note(`${name}: skipped: ${found.message}`);
          else problems.push({ ...found, remedy, step: silent && item.reach.enrolled ? "" : step });
        }
        return [];
      }
    });
    return results.flat();
  }

  const diagnose = (nodes: readonly Unready[], found: readonly NodeReach[]): Promise<unknown> =>
    onEach(nodes, { atOnce: PROBES_AT_ONCE }, async ({ node }) => {
      const now = found.find((entry) => entry.node === node.name);
      if (now?.state === AgentState.READY) return;
      if (now?.problem && now.state !== AgentState.ABSENT) throw new KkError([now.problem]);
      const cause = now?.problem?.message ?? "no answer";
      throw await logins.asRoot(node, (shell) => diagnoseAgent(shell, portOf(node), cause));
    });

  const look = async ({ node, reach }: Unready): Promise<Candidate> => {
    const probe = await logins
      .asRoot(node, (shell) => probeHost(shell, plan, node))
      .catch((caught: unknown) => {
        throw withFirstCause(caught, reach);
      });
    if (reach.state === AgentState.CLOCK_SKEW) return { node, reach, probe, sound: true };
    const usable = reach.state === AgentState.ABSENT && (await isUsable(site, node, probe, takeOver));
    if (usable && probe.listensOn === portOf(node)) return { node, reach, probe, sound: true };
    if (probe.obstacle) throw probe.obstacle;
    if (takeOver) refuseLiveRun(probe);
    return { node, reach, probe, sound: false, release: probe.packaged ? undefined : await releaseFor(probe) };
  };
  const candidates = await onEach(unready, { atOnce: PROBES_AT_ONCE, step: "install agent" }, look);
  const [sound, due] = [candidates.filter((one) => one.sound), candidates.filter((one) => !one.sound)];
  problems.push(...sharedMachines(candidates));
  const adrift = candidates.filter(({ probe }) => probe.wrongClock);
  if (adrift.length > 0 && problems.length > 0) throw new KkError(problems);
  await onEach(adrift, { atOnce: PROBES_AT_ONCE, step: "set clock" }, ({ node, probe }) => {
    meter.note(`${node.name}: setting the clock, which is ${probe.wrongClock}`);
    return logins.asRoot(node, setClock);
  });
  // A sound agent may have been starting when it was first asked.
  const askedAgain = await reachOf(site, sound);
  await diagnose(sound, askedAgain);
  if (problems.length > 0) throw new KkError(problems);
  for (const caveat of new Set(due.flatMap(({ release }) => release?.caveat ?? []))) meter.note(`warning: ${caveat}`);

  const install = async (candidate: Candidate): Promise<Candidate> => {
    const { node, probe, release } = candidate;
    const first = release ? "installing the agent" : "enrolling the packaged agent";
    meter.note(`${node.name}: ${probe.certificate ? "enrolling the agent again" : first}`);
    const sign = async (csrPem: string): Promise<string> => {
      const { certificatePem, caPem } = await client.enrolNode({ plan: plan.name, node: node.name, csrPem });
      return certificatePem + caPem;
    };
    const installation = { name: node.name, probe, release, port: portOf(node), takeOver, sign, meter };
    await logins.asRoot(node, (shell) => installAgent(shell, installation));
    return candidate;
  };
  const started = await onEach(due, { atOnce: INSTALLS_AT_ONCE, step: "install agent" }, install);
  const reach = await meter.track("waiting for the new agents to answer", 0, () => untilReady(site, started));
  await diagnose(started, reach);
  if (problems.length > 0) throw new KkError(problems);
  return [...askedAgain, ...reach];
}

/** Whether a failure counts as an unreachable node. For an enrolled node, which needs no SSH, a failed login does. */
function isSilence(caught: unknown, { enrolled }: NodeReach): boolean {
  const { code } = toKkError(caught);
  return code === "unreachable" || (enrolled && code === "ssh-failed");
}

/** Rewords a failed login to an enrolled node, so that its agent's silence comes first. */
function withFirstCause(caught: unknown, reach: NodeReach): unknown {
  const first = reach.problem;
  if (!first || !reach.enrolled || !isSilence(caught, reach)) return caught;
  return new KkError(
    toKkError(caught).problems.map((found) => ({
      ...found,
      message: `${first.message}\nand kkctl cannot log in to look: ${found.message}`,
      remedy: found.code === "unreachable" ? first.remedy : `${first.remedy} ${found.remedy}`,
    })),
  );
}

/** Asks the coordinator whether a stopped agent's certificate is this node's. It throws if it is someone else's. */
async function isUsable(
  { client, loaded }: Site,
  node: PlanNode,
  probe: HostProbe,
  takeOver: boolean,
): Promise<boolean> {
  const { certificate } = probe;
  if (!certificate) return false;
  try {
    return (await client.access.identifyAgent({ plan: loaded.plan.name, node: node.name, certificate })).usable;
  } catch (caught) {
    if (takeOver && toKkError(caught).code === "agent-foreign") return false;
    throw caught;
  }
}

function refuseLiveRun({ liveRun }: HostProbe): void {
  if (liveRun === "") return;
  const message = `the agent is working on the run ${liveRun} of its present coordinator`;
  throw new KkError({
    code: "run-in-progress",
    message,
    remedy: "Let that run end, or cancel it there, and try again.",
  });
}

function sharedMachines(candidates: readonly Candidate[]): Problem[] {
  const byMachine = new Map<string, string[]>();
  for (const { node, probe } of candidates) {
    byMachine.set(probe.machine, [...(byMachine.get(probe.machine) ?? []), node.name]);
  }
  const message = "these nodes are one machine under several addresses";
  return [...byMachine.values()]
    .filter((nodes) => nodes.length > 1)
    .map((nodes) => problem({ code: "plan-invalid", message, remedy: "Keep one of them in the plan.", nodes }));
}

async function reachOf({ client, loaded }: Site, nodes: readonly Unready[]): Promise<NodeReach[]> {
  if (nodes.length === 0) return [];
  return (await client.reach({ plan: loaded.input, nodes: nodes.map(({ node }) => node.name) })).nodes;
}

async function untilReady(site: Site, started: readonly Unready[]): Promise<NodeReach[]> {
  let nodes: NodeReach[] = [];
  for await (const _ of poll({ intervalMs: 200, maxIntervalMs: 2000, timeoutMs: START_TIMEOUT_MS })) {
    nodes = await reachOf(site, started);
    if (nodes.every(({ state }) => state === AgentState.READY)) break;
  }
  return nodes;
}
