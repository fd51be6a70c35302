import { COMPONENTS, type Component, KUBEADM_CONFIG, manifestOf, RECORDS } from "../../../shared/kubeadm.ts";
import type { FileWriter, Host, ReadHost } from "../../host/host.ts";
import { flushDisks } from "../../host/mounts.ts";
import { formatYaml, parseYaml } from "../../system/kubernetes/formats.ts";
import { type ActContext, required } from "../resource.ts";

const TIMEOUT_MS = 20 * 60_000;
// This file is in memory only, as it may hold a token or a key.
const RUN_CONFIG = "/run/kkctl/kubeadm.yaml";
/** The flags that kubeadm gives the kubelet. Only an adopted kubelet reads them. */
export const KUBELET_FLAGS = "/var/lib/kubelet/kubeadm-flags.env";
const APPLIED_PATH = `${RECORDS}/applied.json`;

/** The fields of kubeadm's ClusterConfiguration that the agent looks at. */
export interface ClusterConfiguration {
  readonly kubernetesVersion: string;
  readonly controlPlaneEndpoint?: string;
  readonly imageRepository?: string;
  readonly networking?: object;
  readonly featureGates?: object;
  readonly dns?: object;
  readonly etcd?: { local?: { dataDir?: string; imageTag?: string }; external?: object };
  readonly apiServer?: { certSANs?: string[] };
  readonly controllerManager?: object;
  readonly scheduler?: object;
}

/** Finds the ClusterConfiguration among kubeadm's documents. */
export async function clusterConfigurationOf(config: string): Promise<ClusterConfiguration> {
  return required(await documentOf<ClusterConfiguration>(config, "ClusterConfiguration"), "a ClusterConfiguration");
}

/** Gives all that goes into a component's manifest, for telling whether a change concerns it. */
export function settingsOf(component: Component, cluster: ClusterConfiguration): string {
  const { kubernetesVersion, imageRepository, networking, featureGates, etcd } = cluster;
  const common = [kubernetesVersion, imageRepository, networking, featureGates];
  const own: Record<Component, unknown> = {
    etcd: etcd?.local,
    "kube-apiserver": [common, { ...cluster.apiServer, certSANs: undefined }, etcd?.external],
    "kube-controller-manager": [common, cluster.controllerManager],
    "kube-scheduler": [common, cluster.scheduler],
  };
  return JSON.stringify(own[component] ?? null);
}

function immutableSettings({ controlPlaneEndpoint, networking, etcd }: ClusterConfiguration): Record<string, unknown> {
  return { controlPlaneEndpoint, ...networking, "etcd.local.dataDir": etcd?.local?.dataDir };
}

/** Says why a running cluster cannot take a change. After a take-over, only the node knows the settings that it has. */
export function whyNotReconfigurable(
  before: ClusterConfiguration,
  after: ClusterConfiguration,
  etcdManifest = "",
): string | undefined {
  const [was, wanted] = [immutableSettings(before), immutableSettings(after)];
  const field = Object.keys(was).find((name) => was[name] !== wanted[name]);
  if (field) {
    return `${field} cannot change on a running cluster: it is ${was[field] ?? "unset"}, not ${wanted[field] ?? "unset"}`;
  }
  // An upgrade that halted may have got as far as etcd, whose data an earlier minor version cannot open.
  const running = /^\s*image: \S+:v?3\.(\d+)\.[^\s/]+$/m.exec(etcdManifest)?.[1];
  const planned = /^v?3\.(\d+)\./.exec(after.etcd?.local?.imageTag ?? "")?.[1];
  return Number(planned) < Number(running)
    ? `etcd 3.${running} runs here, and cannot go back to 3.${planned}`
    : undefined;
}

/** One document of kubeadm's configuration. */
export type KubeadmDocument = { kind: string } & Record<string, unknown>;

/** Runs kubeadm, and logs its output. */
export async function kubeadm(
  args: readonly string[],
  { host, signal, log }: ActContext,
  program = "kubeadm",
): Promise<void> {
  await host.run([program, ...args], { signal, timeoutMs: TIMEOUT_MS, onLine: log });
}

/** Runs kubeadm with a configuration, which is on the node only meanwhile. */
export async function kubeadmWith(config: string, args: readonly string[], context: ActContext): Promise<void> {
  await context.host.write(RUN_CONFIG, config, { mode: 0o600 });
  try {
    await kubeadm([...args, "--config", RUN_CONFIG], context);
  } finally {
    await context.host.remove(RUN_CONFIG);
  }
}

/** Finds the document of one kind in kubeadm's configuration. */
export async function documentOf<Shape = KubeadmDocument>(config: string, kind: string): Promise<Shape | undefined> {
  return (await parseYaml<KubeadmDocument>(config)).find((document) => document.kind === kind) as Shape | undefined;
}

/** Gives the configuration with some top-level fields of one document replaced. */
export async function withFields(config: string, kind: string, fields: object): Promise<string> {
  const documents = await parseYaml<KubeadmDocument>(config);
  return formatYaml(...documents.map((document) => (document.kind === kind ? { ...document, ...fields } : document)));
}

/** Gives the flag that skips kubeadm's checks where they need a missing crictl, as before 1.31. kkctl has its own. */
export async function phasesToSkip(config: string, { host }: ActContext): Promise<string[]> {
  const needsCrictl = config.includes("kubeadm.k8s.io/v1beta3");
  return needsCrictl && !(await host.which("crictl")) ? ["--skip-phases=preflight"] : [];
}

/** Leaves a flag in the kubelet's file. kubeadm 1.35.0 leaves it with none, and then fails on such a file. */
export async function keepOneKubeletFlag(node: string, host: Host): Promise<void> {
  if ((await host.readText(KUBELET_FLAGS))?.includes("--")) return;
  await host.write(KUBELET_FLAGS, `KUBELET_KUBEADM_ARGS="--hostname-override=${node}"\n`);
}

/** The text of each static pod's manifest. */
export type Manifests = Partial<Record<Component, string>>;

/** The configuration that this control plane runs, and the manifests that kubeadm made of it. */
export interface Applied {
  readonly config: string;
  readonly manifests: Manifests;
}

/** Reads the record of what this control plane runs. */
export async function readApplied(host: ReadHost): Promise<Applied | undefined> {
  const text = await host.readText(APPLIED_PATH);
  return text === undefined ? undefined : (JSON.parse(text) as Applied);
}

/** Reads the static pods' manifests as they are now. */
export async function readManifests(host: ReadHost): Promise<Manifests> {
  const entries = await Promise.all(COMPONENTS.map(async (name) => [name, await host.readText(manifestOf(name))]));
  return Object.fromEntries(entries) as Manifests;
}

/** Records the configuration, with the manifests that kubeadm has just made of it. */
export async function recordApplied(config: string, host: Host, files: FileWriter): Promise<void> {
  // kubeadm syncs nothing, and this record must not outlive its files.
  await flushDisks(host);
  const applied: Applied = { config, manifests: await readManifests(host) };
  await files.write(KUBEADM_CONFIG, config, { mode: 0o600 });
  await files.write(APPLIED_PATH, JSON.stringify({ format: 1, ...applied }), { mode: 0o600 });
}
