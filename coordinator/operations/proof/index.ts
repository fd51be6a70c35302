import { isIPv6 } from "node:net";
import { create } from "@bufbuild/protobuf";
import { KkError, problem, problemsOn } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type Probe,
  type ProbeRegistriesRequest,
  type ProbeResult,
  ProbeSchema,
} from "../../../shared/gen/kkctl/v1/proof_pb.ts";
import { createRedactor, redactProblem } from "../../../shared/redact.ts";
import { authorityOf, routeOf } from "../../../shared/registry/model.ts";
import type { ImageRef } from "../../../shared/registry/reference.ts";
import { atLeast, bareVersion } from "../../../shared/values/version.ts";
import { importStep } from "../../compile/bundle/index.ts";
import { containerdRelease, pullsImages } from "../../compile/containerd/index.ts";
import { imagesOn, type PlannedImage } from "../../compile/images/index.ts";
import { criSocketOf, isK3s } from "../../compile/k3s/scope.ts";
import { registryNetwork } from "../../compile/registry/index.ts";
import { archOfNode, selects, type Target } from "../../compile/target.ts";
import { PEM_START, type Plan, type PlanNode, secretsOf } from "../../plan/index.ts";
import type { OperationContext } from "../operation.ts";
import { imageProbe, type Question, questionsFor, Routes } from "./questions.ts";
import { type Finding, findingsOf, problemsOf } from "./verdict.ts";

/** The agent's own limits end a probe much sooner. */
const CALL_TIMEOUT_MS = 120_000;
const RUNTIME_STEP = /^(containerd|service:k3s(-agent)?\.service)$/;

/** What the node will have by the time of the pull. */
type AfterRun = Pick<ProbeRegistriesRequest, "plannedFiles" | "containerdVersion">;

/** Has each node ask, over its own network, for every image that it will need. It changes nothing. */
export async function proveRegistries(targets: readonly Target[], context: OperationContext): Promise<Problem[]> {
  const pulling = targets.filter(({ plan, node }) => pullsImages(plan, node));
  if (!pulling[0]) return [];
  const { plan } = pulling[0];
  const { stored } = context;
  const fresh = new Routes(plan);
  const known = stored?.settled ? new Routes(plan, [stored.plan, stored.settled]) : fresh;
  const ask = asker(pulling[0], context);
  // Most nodes are asked the same.
  const questionSets = new Map<string, Question[]>();
  const firstAnswers = new Map<string, Promise<ProbeResult[]>>();

  const findings: Finding[][] = [];
  const failures = await Promise.all(
    pulling.map(async (target, index): Promise<Problem[]> => {
      const { node, facts } = target;
      const isCurrent =
        facts.membership?.revision === stored?.revision && facts.owned.some((id) => RUNTIME_STEP.test(id));
      const routes = isCurrent ? known : fresh;
      const needed = imagesOn(target);
      const images = needed.filter(({ ref, field }) => !importStep(ref, field, target));
      const bundled = needed.filter((image) => !images.includes(image));
      const key = JSON.stringify([isCurrent, images.map(({ ref }) => ref), bundled.map(({ ref }) => ref)]);
      const questions = questionSets.get(key) ?? questionsFor(routes, images, bundled);
      questionSets.set(key, questions);
      try {
        const afterRun = {
          plannedFiles: routingFiles(target),
          containerdVersion: bareVersion(containerdRelease(target)),
        };
        // Where reading manifests counts against a limit, one node of each kind reads them for the others.
        const kind = `${archOfNode(target)} ${key}`;
        const first = firstAnswers.get(kind);
        const read = first ? await first.catch(() => []) : [];
        const probes = questions.map(({ probe }, at) => ({ ...probe, known: read[at]?.attempts.at(-1)?.digests }));
        const answers = ask(node, probes, afterRun);
        if (!first && questions.some(isMetered)) firstAnswers.set(kind, answers);
        const results = await answers;
        findings[index] = questions.flatMap((question, at) =>
          results[at] ? findingsOf(node.name, routes, question, results[at]) : [],
        );
        return unreadableNames(target, images);
      } catch (caught) {
        return problemsOn(node.name, caught);
      }
    }),
  );
  const redact = createRedactor(secretsOf(plan));
  return [...problemsOf(plan, findings.flat()), ...failures.flat()]
    .map((found) => redactProblem(found, redact))
    .map((found) => (plan.spec.preflight.ignore.includes(found.code) ? { ...found, warning: true } : found));
}

/** What one node gets from every host on an image's route, also from those that a pull would not reach. */
export async function probeRoute(
  { plan, name, ref }: { plan: Plan; name: string; ref: ImageRef },
  context: OperationContext,
): Promise<{ result?: ProbeResult; problems: Problem[] }> {
  const node = plan.spec.nodes.find((candidate) => candidate.name === name);
  if (!node) {
    const remedy = "Give a name from `spec.nodes`.";
    throw new KkError({ code: "not-found", message: `the plan has no node ${name}`, remedy });
  }
  const ask = asker({ plan }, context);
  const routes = new Routes(plan);
  const probe = imageProbe(routes, ref);
  const [pull] = await ask(node, [probe]);
  if (!pull) return { problems: [] };
  const unreached = pull.routedBy ? [] : probe.route.slice(pull.attempts.length);
  const rest = await ask(
    node,
    unreached.map((endpoint) => create(ProbeSchema, { image: probe.image, route: [endpoint] })),
  );
  const question = { probe, hops: routeOf(routes.model, ref.registry), image: { ref }, essential: true };
  return {
    result: { ...pull, attempts: [pull, ...rest].flatMap(({ attempts }) => attempts) },
    // The question is whether a pull works, so a copy on the node is no excuse.
    problems: problemsOf(plan, findingsOf(name, routes, question, { ...pull, present: false })),
  };
}

/** Docker Hub counts pulls by address, and a mirror may pass them on. */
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

function unreadableNames(target: Target, images: readonly PlannedImage[]): Problem[] {
  const named = images.find(({ ref }) => isIPv6(ref.registry.host));
  if (!named || isK3s(target.plan.spec) || atLeast(containerdRelease(target), 1, 7)) return [];
  return [
    problem({
      code: "host-unsupported",
      message: "containerd 1.6 cannot read an image name that starts with an IPv6 address",
      remedy: "Give the registry a name, with `address` under `registries`.",
      nodes: [target.node.name],
      source: target.plan.locate(...named.field),
    }),
  ];
}

function asker(
  fleet: Pick<Target, "plan"> & Partial<Pick<Target, "resolved">>,
  context: OperationContext,
): (node: PlanNode, probes: Probe[], afterRun?: AfterRun) => Promise<ProbeResult[]> {
  const { stored, signal } = context;
  const network = registryNetwork(fleet);
  const kept = new Routes(fleet.plan).logins();
  const earlier = [stored?.plan, stored?.settled].flatMap((plan) => (plan ? new Routes(plan).logins() : []));
  const droppedLogins = earlier.filter((authority) => !kept.includes(authority));
  return async (node, probes, afterRun) => {
    if (probes.length === 0) return [];
    const agent = await context.agent(fleet.plan, node);
    const request = { probes, network, droppedLogins, ...afterRun, socket: criSocketOf(fleet.plan.spec) };
    return (await agent.probeRegistries(request, { signal, timeoutMs: CALL_TIMEOUT_MS })).results;
  };
}
