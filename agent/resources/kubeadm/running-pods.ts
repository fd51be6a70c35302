import { posix } from "node:path";
import { messageOf } from "../../../shared/errors.ts";
import type { ControlPlane } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { COMPONENTS, type Component, manifestOf } from "../../../shared/kubeadm.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { containerArgv, type RunningContainer, runningContainers } from "../../system/cri/pods.ts";
import { podRuntime } from "../../system/docker.ts";
import { reasonOf } from "../../system/kubernetes/api.ts";
import { type Flags, parseFlags, parseYaml } from "../../system/kubernetes/formats.ts";
import {
  type Effect,
  type Finding,
  flagMismatches,
  type Mismatch,
  moveAside,
  NO_EFFECT,
  sentenceOf,
  verifyEffect,
  versionMismatches,
} from "../kubernetes/effect.ts";
import type { ActContext } from "../resource.ts";
import { type ClusterConfiguration, clusterConfigurationOf, documentOf } from "./config.ts";
import { openOwnApi } from "./static-pods.ts";

const MANIFESTS = posix.dirname(manifestOf("etcd"));
const LARGEST_MANIFEST = 1024 * 1024;
const VERSION_TIMEOUT_MS = 4000;
const SECTIONS = {
  "kube-apiserver": "apiServer",
  "kube-controller-manager": "controllerManager",
  "kube-scheduler": "scheduler",
} as const;

interface Manifest {
  readonly metadata?: { name?: string; namespace?: string };
  readonly spec?: { containers?: { image?: string; command?: string[]; args?: string[] }[] };
}

interface Planned {
  readonly component: Component;
  readonly flags: Flags;
}

/** A container keeps its arguments and version for life, so each is asked once. */
const knownContainers = new WeakMap<
  object,
  Partial<Record<Component, { id: string; flags: Flags; version?: string }>>
>();
/** The last configuration and manifests are kept parsed, as parsing them is most of a look. */
const parsed = new WeakMap<object, { key: string; version: string; planned: Planned[] }>();

/** Compares the control plane's containers with the plan. Those that are `changing` are about to be replaced. */
export async function controlPlaneEffect(
  spec: ControlPlane,
  changing: readonly Component[],
  context: ReadContext,
): Promise<Effect> {
  const { version, planned } = await plannedPods(spec, context.host);
  const [duplicates, containers] = await Promise.all([
    duplicateManifests(context.host),
    runningContainers("kube-system", await podRuntime(context)).catch(messageOf),
  ]);
  const effects = await Promise.all(
    planned.map(async (pod): Promise<Effect> => {
      const { component } = pod;
      const isChanging = changing.includes(component);
      const effect = isChanging ? NO_EFFECT : await podEffect(pod, version, containers, spec, context);
      const copies = duplicates
        .filter(({ name }) => name === component)
        .map(({ path }) => duplicateFinding(path, component, effect));
      // A copy stops nothing while the pod is as planned, and is to stay so.
      return isChanging || effect.mismatches.length > 0
        ? { ...effect, obstacles: copies }
        : { ...effect, doubts: [...effect.doubts, ...copies] };
    }),
  );
  context.signal.throwIfAborted();
  return {
    mismatches: effects.flatMap(({ mismatches }) => mismatches),
    obstacles: effects.flatMap(({ obstacles }) => obstacles),
    doubts: effects.flatMap(({ doubts }) => doubts),
  };
}

/** Throws unless the control plane's containers run with the plan's flags and version. */
export function proveControlPlane(spec: ControlPlane, context: ActContext): Promise<void> {
  const explain = (mismatch: Mismatch): Finding => ({
    message: sentenceOf(mismatch),
    remedy:
      mismatch.setting === "version"
        ? "Its image holds another release than its tag says. Mend it in the registry, remove it from the node, and apply again."
        : "See `journalctl -u kubelet` on the node for why the pod was not replaced.",
  });
  return verifyEffect(() => controlPlaneEffect(spec, [], context), explain, context);
}

async function podEffect(
  { component, flags }: Planned,
  version: string,
  containers: readonly RunningContainer[] | string,
  spec: ControlPlane,
  context: ReadContext,
): Promise<Effect> {
  const notKnown = (what: string, reason: string): Effect["doubts"] => [
    {
      message: `it is not known which ${what} ${component} has: ${reason}`,
      remedy: "See /var/log/pods on the node.",
      passing: true,
    },
  ];
  const unseen = (reason: string): Effect => ({ ...NO_EFFECT, doubts: notKnown("flags", reason) });
  if (typeof containers === "string") return unseen(containers);
  const id = containers.find(({ pod, name }) => name === component && pod === `${component}-${spec.node}`)?.id;
  if (id === undefined) return unseen("it is not running");

  const memory = knownContainers.get(context.host.machine) ?? {};
  knownContainers.set(context.host.machine, memory);
  let running = memory[component];
  if (running?.id !== id) {
    const argv = await containerArgv(id, await podRuntime(context)).catch(() => undefined);
    if (!argv) return unseen("the runtime does not describe its container");
    running = memory[component] = { id, flags: parseFlags(argv) };
  }
  // The kubelet expands $(NAME) and $$.
  const mismatches = flagMismatches(component, running.flags, flags).filter(
    ({ planned }) => !/\$[($]/.test(planned ?? ""),
  );
  if (component !== "kube-apiserver") return { ...NO_EFFECT, mismatches };
  try {
    running.version ??= await servedVersion(spec, context);
    return { ...NO_EFFECT, mismatches: [...versionMismatches(component, running.version, version), ...mismatches] };
  } catch (caught) {
    return { ...NO_EFFECT, mismatches, doubts: notKnown("version", messageOf(caught)) };
  }
}

/** Asks this node's own API server which release it is. */
export async function servedVersion(controlPlane: ControlPlane, context: ReadContext): Promise<string> {
  const api = await openOwnApi(controlPlane, context);
  const answer = await api.send({ method: "GET", path: "/version", timeoutMs: VERSION_TIMEOUT_MS });
  if (answer.status !== 200) throw new Error(`it answers ${reasonOf(answer)}`);
  return (JSON.parse(answer.text) as { gitVersion: string }).gitVersion;
}

/** A join or an upgrade makes the manifests from the cluster's copy of the configuration, so the plan's flags go over theirs. */
async function plannedPods({ config }: ControlPlane, host: ReadHost): Promise<{ version: string; planned: Planned[] }> {
  const texts = await Promise.all(COMPONENTS.map((component) => host.readText(manifestOf(component))));
  const key = JSON.stringify([config, texts]);
  const last = parsed.get(host.machine);
  if (last?.key === key) return last;
  const cluster = await clusterConfigurationOf(config);
  const isPatched = (await documentOf<{ patches?: object }>(config, "InitConfiguration"))?.patches !== undefined;
  const planned: Planned[] = [];
  for (const [index, component] of COMPONENTS.entries()) {
    if (texts[index] === undefined) continue;
    const { command, args } = (await parseManifest(texts[index]))?.spec?.containers?.[0] ?? {};
    const flags = parseFlags([command ?? [], args ?? []].flat().map(String));
    planned.push({ component, flags: { ...flags, ...(isPatched ? {} : extraArgsOf(component, cluster)) } });
  }
  const result = { key, version: cluster.kubernetesVersion, planned };
  parsed.set(host.machine, result);
  return result;
}

/** Gives the plan's flags, less those that kubeadm changes: it sorts repeated flags, and tidies authorization modes. */
function extraArgsOf(component: Component, cluster: ClusterConfiguration): Flags {
  const section = component === "etcd" ? cluster.etcd?.local : cluster[SECTIONS[component]];
  const given = (section as { extraArgs?: Flags | { name: string; value?: string }[] } | undefined)?.extraArgs ?? {};
  const pairs = Array.isArray(given) ? given.map(({ name, value = "" }) => [name, value]) : Object.entries(given);
  const isSingle = (name?: string): boolean => pairs.filter(([other]) => other === name).length === 1;
  return Object.fromEntries(pairs.filter(([name]) => name !== "authorization-mode" && isSingle(name)));
}

/** The kubelet reads every file in the folder that is not hidden, whatever its name ends in. */
async function duplicateManifests(host: ReadHost): Promise<{ path: string; name?: string }[]> {
  const duplicates = [];
  for (const file of await host.list(MANIFESTS)) {
    const path = `${MANIFESTS}/${file}`;
    if (file.startsWith(".") || COMPONENTS.some((component) => manifestOf(component) === path)) continue;
    const info = await host.stat(path);
    const text = info?.type === "file" && info.size <= LARGEST_MANIFEST ? await host.readText(path) : undefined;
    if (!text || !COMPONENTS.some((component) => text.includes(component))) continue;
    const { name, namespace } = (await parseManifest(text))?.metadata ?? {};
    if (namespace === "kube-system") duplicates.push({ path, name });
  }
  return duplicates;
}

async function parseManifest(text: string): Promise<Manifest | undefined> {
  return (await parseYaml<Manifest | undefined>(text).catch(() => []))[0];
}

function duplicateFinding(path: string, component: Component, { mismatches }: Effect): Finding {
  const cause = `${path} is a second manifest of ${component}, which the kubelet can run in place of the plan's`;
  return {
    message: [cause, ...mismatches.map(sentenceOf)].join("\n"),
    remedy: `Run ${moveAside(path)} on the node. The kubelet then restarts ${component}. When that is back, apply again.`,
  };
}
