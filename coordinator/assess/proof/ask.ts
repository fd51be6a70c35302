import { socketForAgent } from "../../../compile/core/runtime.ts";
import { archOfNode, selects, type Target } from "../../../compile/core/target.ts";
import { imagesOn, importStep, type PlannedImage } from "../../../compile/images/planned.ts";
import { registryNetwork } from "../../../compile/registry/network.ts";
import { pullsImages } from "../../../plan/model/nodes.ts";
import { PEM_START } from "../../../plan/schema/fields.ts";
import type { PlanNode } from "../../../plan/schema/nodes.ts";
import { groupBy, lastOfEach } from "../../../shared/collections.ts";
import { problemsOn } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Probe, ProbeRegistriesRequest, ProbeResult } from "../../../shared/gen/kkctl/v1/proof_pb.ts";
import { authorityOf, hasLogin } from "../../../shared/registry/model.ts";
import { bareVersion } from "../../../shared/values/version.ts";
import type { OperationContext } from "../context.ts";
import { type Question, questionsFor, Routes } from "./questions.ts";

/** This is only a backstop: the agent's own limits end a probe sooner. */
const CALL_TIMEOUT_MS = 330_000;

type Extras = Partial<Pick<ProbeRegistriesRequest, "plannedFiles" | "containerdVersion" | "otherLogins">>;
type Ask = (node: PlanNode, probes: Probe[], extras?: Extras) => Promise<ProbeResult[]>;

export interface Answer {
  readonly question: Question;
  result: ProbeResult;
}

/** What one node was asked, and what it said. */
export interface Asked {
  readonly target: Target;
  readonly routes: Routes;
  readonly bundled: readonly PlannedImage[];
  readonly answers: Answer[];
  /** Why the node did not answer, if it did not. */
  readonly problems: Problem[];
}

/**
 * Has each node that pulls images ask for them over its own network. With `afresh`, every setting counts as new, and
 * it is no help that a node has an image already.
 */
export async function askNodes(
  targets: readonly Target[],
  context: OperationContext,
  { afresh = false } = {},
): Promise<Asked[]> {
  const pulling = targets.filter(({ plan, node }) => pullsImages(plan, node));
  if (!pulling[0]) return [];
  const { plan } = pulling[0];
  const { stored } = context;
  const fresh = new Routes(plan);
  const known = stored?.settled && !afresh ? new Routes(plan, [stored.plan, stored.settled]) : fresh;
  const ask = asker(pulling[0], context);
  // Most nodes are asked the same.
  const questionSets = new Map<string, Question[]>();
  const firstAnswers = new Map<string, Promise<ProbeResult[]>>();

  const asked = await Promise.all(
    pulling.map(async (target): Promise<Asked> => {
      const { node, facts } = target;
      const isCurrent = facts.membership?.revision === stored?.revision && plan.runtime.isConfigured(facts);
      const routes = isCurrent ? known : fresh;
      const needed = imagesOn(target);
      const images = needed.filter(({ ref, field }) => !importStep(ref, field, target));
      const bundled = needed.filter((image) => !images.includes(image));
      const key = JSON.stringify([isCurrent, images.map(({ ref }) => ref), bundled.map(({ ref }) => ref)]);
      const questions = questionSets.get(key) ?? questionsFor(routes, images, bundled);
      questionSets.set(key, questions);
      try {
        // Where reading manifests counts against a limit, one node of each kind reads them for the others.
        const kind = `${archOfNode(target)} ${key}`;
        const first = firstAnswers.get(kind);
        const read = first ? await first.catch(() => []) : [];
        const probes = questions.map(({ probe }, at) => ({ ...probe, known: read[at]?.attempts.at(-1)?.digests }));
        const answering = ask(node, probes, afterRun(target));
        if (!first && questions.some(isMetered)) firstAnswers.set(kind, answering);
        return { target, routes, bundled, answers: paired(questions, await answering), problems: [] };
      } catch (caught) {
        return { target, routes, bundled, answers: [], problems: problemsOn(node.name, caught) };
      }
    }),
  );
  await recheckDoubtful(asked, ask, afresh);
  return asked;
}

/**
 * Asks again where layers were only sampled or an answer was odd. One node of each kind reads the layers in full and
 * rehearses the pull, on behalf of all that got the same answer.
 */
async function recheckDoubtful(asked: readonly Asked[], ask: Ask, afresh: boolean): Promise<void> {
  const doubts = asked.flatMap((by) =>
    by.answers
      .filter(({ result }) => (result.odd || result.sampled) && (afresh || !result.present))
      .map((answer) => ({ by, answer })),
  );
  const alike = groupBy(doubts, ({ by: { target }, answer: { question, result } }) =>
    JSON.stringify([
      [archOfNode(target), target.plan.runtime.version(target), target.plan.runtime.runningVersion(target.facts)],
      [question.probe.image, result.odd, result.routedBy],
      result.attempts.map(({ url, cause, digests }) => [url, cause, digests?.manifests]),
    ]),
  );
  await Promise.all(
    groupBy(alike, ([{ by }]) => by.target.node.name).map(async (groups) => {
      const [[{ by }]] = groups;
      const probes = groups.map(
        ([
          {
            answer: { question, result },
          },
        ]) => {
          const known = result.odd ? undefined : result.attempts.at(-1)?.digests;
          return { ...question.probe, unlessPresent: false, known, wholeLayers: true, rehearse: true };
        },
      );
      const logins = by.answers.flatMap(({ question }) => question.probe.route).filter(hasLogin);
      const otherLogins = lastOfEach(logins, ({ authority }) => authority);
      try {
        const results = await ask(by.target.node, probes, { ...afterRun(by.target), otherLogins });
        for (const [at, result] of results.entries()) {
          for (const { answer } of groups[at] ?? []) answer.result = { ...result, present: answer.result.present };
        }
      } catch (caught) {
        by.problems.push(...problemsOn(by.target.node.name, caught));
      }
    }),
  );
}

function paired(questions: readonly Question[], results: readonly ProbeResult[]): Answer[] {
  return questions.flatMap((question, at) => (results[at] ? [{ question, result: results[at] }] : []));
}

/** What the node will have by the time of the pull. */
function afterRun(target: Target): Extras {
  return { plannedFiles: routingFiles(target), containerdVersion: bareVersion(target.plan.runtime.version(target)) };
}

/**
 * Whether a question counts against a rate limit. Docker Hub counts pulls by address, and a mirror may pass them on.
 */
function isMetered({ image, hops }: Question): boolean {
  const hosts = image ? [image.ref.registry, ...hops.map(({ host }) => host)] : [];
  return hosts.some((host) => authorityOf(host) === authorityOf({ host: "docker.io" }));
}

/** The plan's `files` under a certs.d folder, and the certificates that those may name. */
function routingFiles(target: Target): Record<string, string> {
  const files = target.plan.spec.files.flatMap(({ path, content, block, select }) =>
    content !== undefined && !block && selects(select, target) ? [[path, content] as const] : [],
  );
  const routes = (path: string): boolean => path.includes("/certs.d/");
  if (!files.some(([path]) => routes(path))) return {};
  return Object.fromEntries(files.filter(([path, content]) => routes(path) || content.includes(PEM_START)));
}

/** Makes the function that sends probes to a node of this plan. */
export function asker(fleet: Pick<Target, "plan"> & Partial<Pick<Target, "resolved">>, context: OperationContext): Ask {
  const { stored, signal } = context;
  const routes = new Routes(fleet.plan);
  const kept = routes.logins();
  const earlier = [stored?.plan, stored?.settled].flatMap((plan) => (plan ? new Routes(plan).logins() : []));
  const common = {
    network: registryNetwork(fleet),
    droppedLogins: earlier.filter((authority) => !kept.includes(authority)),
    socket: socketForAgent(fleet.plan.runtime),
  };
  return async (node, probes, extras) => {
    if (probes.length === 0) return [];
    const agent = await context.agent(fleet.plan, node);
    const request = { probes, ...common, ...extras };
    return (await agent.probeRegistries(request, { signal, timeoutMs: CALL_TIMEOUT_MS })).results;
  };
}
