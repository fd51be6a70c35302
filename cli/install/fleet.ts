import { setTimeout as sleep } from "node:timers/promises";
import pLimit from "p-limit";
import type { PlanNode } from "../../coordinator/plan/index.ts";
import { KkError, problem, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { AgentState, type NodeReach } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { describeCertificate, isSignedBy } from "../../shared/tls/credentials.ts";
import type { CoordinatorClient } from "../connect/index.ts";
import { printable } from "../output/format.ts";
import type { LoadedPlan } from "../plan/index.ts";
import { diagnoseAgent, installAgent } from "./install.ts";
import type { Logins } from "./logins.ts";
import { type Release, releasesFor } from "./release.ts";
import { foreignAgent, type Survey, surveyHost } from "./survey.ts";

interface FleetOptions {
  readonly skipUnreachable?: boolean;
  readonly takeOver?: boolean;
  readonly note: (line: string) => void;
}

interface Candidate {
  readonly node: PlanNode;
  readonly survey: Survey;
  readonly release?: Release;
}

const SURVEYS_AT_ONCE = 32;
const INSTALLS_AT_ONCE = 8;
const START_TIMEOUT_MS = 45_000;

/** Looks at every node before it changes any, and reports all failures, `refusals` among them, at once. */
export async function installAgents(
  client: CoordinatorClient,
  logins: Logins,
  loaded: LoadedPlan,
  nodes: readonly PlanNode[],
  refusals: readonly Problem[],
  { skipUnreachable = false, takeOver = false, note }: FleetOptions,
): Promise<NodeReach[]> {
  const { plan } = loaded;
  const releaseFor = releasesFor(loaded);
  const portOf = (node: PlanNode): number => node.agentPort ?? plan.spec.agent.port;
  const problems = [...refusals];

  async function onEach<Item extends { readonly node: PlanNode }, Result>(
    items: readonly Item[],
    atOnce: number,
    work: (item: Item) => Promise<Result>,
  ): Promise<Result[]> {
    const results = await pLimit(atOnce).map(items, async (item) => {
      try {
        return [await work(item)];
      } catch (caught) {
        const skipped = skipUnreachable && caught instanceof KkError && caught.code === "unreachable";
        if (skipped) note(printable(`${item.node.name}: skipped: ${caught.message}`));
        else problems.push(...problemsOn(item.node.name, caught).map((found) => ({ ...found, step: "install agent" })));
        return [];
      }
    });
    return results.flat();
  }

  const everyNode = nodes.map((node) => ({ node }));
  const candidates = await onEach(everyNode, SURVEYS_AT_ONCE, async ({ node }): Promise<Candidate> => {
    const survey = await logins.asRoot(node, (shell) => surveyHost(shell, node));
    if (!takeOver) refuseForeign(survey, `${plan.name}/${node.name}`, client.caPem);
    if (takeOver) refuseLiveRun(survey);
    return { node, survey, release: survey.packaged ? undefined : await releaseFor(survey) };
  });
  problems.push(...sharedMachines(candidates));
  if (problems.length > 0) throw new KkError(problems);
  for (const caveat of new Set(candidates.flatMap(({ release }) => release?.caveat ?? []))) {
    note(printable(`warning: ${caveat}`));
  }

  const started = await onEach(candidates, INSTALLS_AT_ONCE, async ({ node, survey, release }) => {
    const first = release ? "installing the agent" : "enrolling the packaged agent";
    note(`${node.name}: ${survey.certificate ? "enrolling the agent again" : first}`);
    const sign = async (csrPem: string): Promise<string> => {
      const { certificatePem, caPem } = await client.enrolNode({ plan: plan.name, node: node.name, csrPem });
      return certificatePem + caPem;
    };
    await logins.asRoot(node, (shell) => installAgent(shell, { survey, release, port: portOf(node), takeOver, sign }));
    return node;
  });

  const reach = await untilReady(client, loaded, started);
  const silent = started.flatMap((node) => {
    const found = reach.find((entry) => entry.node === node.name);
    return found?.state === AgentState.READY ? [] : { node, cause: found?.problem?.message ?? "no answer" };
  });
  await onEach(silent, SURVEYS_AT_ONCE, async ({ node, cause }) => {
    throw await logins.asRoot(node, (shell) => diagnoseAgent(shell, portOf(node), cause));
  });
  if (problems.length > 0) throw new KkError(problems);
  return reach;
}

/** The coordinator cannot see whose an agent is while that agent is stopped. */
function refuseForeign({ certificate }: Survey, wanted: string, caPem: string): void {
  if (!certificate || (isSignedBy(certificate, caPem) && describeCertificate(certificate).label === wanted)) return;
  const remedy = "Check the node's address and the context. To enrol the host here all the same, add --take-over.";
  throw foreignAgent(certificate, caPem, remedy);
}

function refuseLiveRun({ liveRun }: Survey): void {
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
  for (const { node, survey } of candidates) {
    byMachine.set(survey.machine, [...(byMachine.get(survey.machine) ?? []), node.name]);
  }
  const message = "these nodes are one machine under several addresses";
  return [...byMachine.values()]
    .filter((nodes) => nodes.length > 1)
    .map((nodes) => problem({ code: "plan-invalid", message, remedy: "Keep one of them in the plan.", nodes }));
}

async function untilReady(
  client: CoordinatorClient,
  { input }: LoadedPlan,
  started: readonly PlanNode[],
): Promise<NodeReach[]> {
  const names = new Set(started.map(({ name }) => name));
  const deadline = Date.now() + START_TIMEOUT_MS;
  for (let pause = 200; ; pause = Math.min(pause * 1.5, 2000)) {
    await sleep(pause);
    const { nodes } = await client.reach({ plan: input });
    const waiting = nodes.some(({ node, state }) => names.has(node) && state !== AgentState.READY);
    if (!waiting || Date.now() > deadline) return nodes;
  }
}
