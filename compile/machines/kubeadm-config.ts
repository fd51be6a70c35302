import { posix } from "node:path";
import { type Document, parseAllDocuments } from "yaml";
import * as z from "zod";
import { lastSegment } from "../../plan/model/image-names.ts";
import { imagesOf } from "../../shared/addons/images.ts";
import type { RunningCluster } from "../../shared/gen/kkctl/v1/machines_pb.ts";
import { manifestOf } from "../../shared/kubeadm.ts";
import { formatImageRef, type ImageRef, parseImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { atLeast, type Version } from "../../shared/values/version.ts";
import { badBootstrapData, type CloudConfig, contentOf } from "./cloud-config.ts";

// kubeadm's configuration in a machine's bootstrap data, and what it has the node pull.

const CONFIG_FOLDER = "/run/kubeadm";
const STATIC_PODS = posix.dirname(manifestOf("etcd"));

const image = z.object({ imageRepository: z.string().optional(), imageTag: z.string().optional() });
const addon = image.extend({ disabled: z.boolean().optional() });

const clusterConfiguration = z.object({
  kubernetesVersion: z.string().optional(),
  imageRepository: z.string().optional(),
  dns: addon.prefault({}),
  proxy: addon.prefault({}),
  etcd: z
    .object({ local: image.extend({ dataDir: z.string().optional() }).optional(), external: z.object({}).optional() })
    .prefault({}),
});

/** v1beta4 has a list where v1beta3 has a mapping. */
const flags = z.union([
  z.record(z.string(), z.string()),
  z
    .array(z.object({ name: z.string(), value: z.string().default("") }))
    .transform((items) => Object.fromEntries(items.map(({ name, value }) => [name, value]))),
]);
const endpoint = z.object({ bindPort: z.int().optional() }).optional();

/** The fields that an InitConfiguration and a JoinConfiguration have for their node. */
const nodeConfiguration = z.object({
  nodeRegistration: z
    .object({
      name: z.string().optional(),
      criSocket: z.string().optional(),
      kubeletExtraArgs: flags.default({}),
      ignorePreflightErrors: z.array(z.string()).default([]),
    })
    .prefault({}),
  skipPhases: z.array(z.string()).default([]),
  localAPIEndpoint: endpoint,
  controlPlane: z.object({ localAPIEndpoint: endpoint }).optional(),
});

const variable = z.object({ name: z.string(), value: z.unknown() });
const pod = z.object({
  spec: z.object({ containers: z.array(z.object({ image: z.string(), env: z.array(variable).default([]) })) }),
});

export interface KubeadmConfig {
  readonly cluster: z.output<typeof clusterConfiguration>;
  readonly node: z.output<typeof nodeConfiguration>;
  readonly isControlPlane: boolean;
  /** The images of the static pods that the data writes, and of the pods that the cluster will put on any node. */
  readonly otherImages: readonly string[];
  readonly floatingAddresses: readonly string[];
}

export function kubeadmConfigIn({ write_files: files }: CloudConfig, joins: RunningCluster | undefined): KubeadmConfig {
  const textsIn = (folder: string): string[] =>
    files.filter(({ path }) => posix.dirname(path) === folder).map((file) => contentOf(file).toString());
  const given = textsIn(CONFIG_FOLDER);
  const init = documentOfKind("InitConfiguration", nodeConfiguration, given);
  const node = init ?? documentOfKind("JoinConfiguration", nodeConfiguration, given);
  const cluster = documentOfKind(
    "ClusterConfiguration",
    clusterConfiguration,
    init ? given : [joins?.configuration ?? ""],
  );
  if (!node) {
    const remedy = "Use the kubeadm bootstrap provider.";
    throw badBootstrapData(`writes no configuration for kubeadm in ${CONFIG_FOLDER}`, remedy);
  }
  if (!cluster) {
    const remedy = "See that the cluster's first control plane runs, and has the ConfigMap kubeadm-config.";
    throw badBootstrapData("is for a cluster whose ClusterConfiguration is not known", remedy);
  }
  const pods = textsIn(STATIC_PODS).flatMap((text) => [...parseAllDocuments(text)]);
  const ofPods = pods.flatMap(imagesOf);
  const otherImages = [...ofPods.map(({ source }) => formatImageRef(source)), ...(init ? [] : (joins?.images ?? []))];
  const isControlPlane = init !== undefined || node.controlPlane !== undefined;
  return { cluster, node, isControlPlane, otherImages, floatingAddresses: pods.flatMap(raisedByKubeVip) };
}

function raisedByKubeVip(manifest: Document): string[] {
  return (pod.safeParse(manifest.toJS()).data?.spec.containers ?? [])
    .flatMap(({ image, env }) => (image.includes("kube-vip") ? env : []))
    .flatMap(({ name, value }) => (["address", "vip_address"].includes(name) && value ? `${value}`.split(",") : []));
}

/** What the node pulls. `listed` are the images that its kubeadm, of this `version`, lists with no configuration. */
export function imagesPulled(
  config: KubeadmConfig,
  listed: readonly ImageRef[],
  version: Version,
): { readonly images: string[]; readonly sandboxImage: string } {
  const named = new Map(listed.map((usual) => [lastSegment(usual), kubeadmName(usual, config)]));
  const sandboxImage = named.get("pause") ?? "";
  const own = [...named].filter(([name]) => config.isControlPlane && !isLeftOut(name, config, version));
  const images = [...new Set([sandboxImage, ...own.map(([, name]) => name), ...config.otherImages])];
  for (const name of images) requireImageName(name);
  return { images, sandboxImage };
}

function kubeadmName(usual: ImageRef, { cluster }: KubeadmConfig): string {
  const [name, home] = [lastSegment(usual), formatHostPort(usual.registry)];
  const own = { coredns: cluster.dns, etcd: cluster.etcd.local }[name];
  const repository = own?.imageRepository || cluster.imageRepository || home;
  // Only in its own default registry does kubeadm look for CoreDNS in a folder.
  const folder = name === "coredns" && repository === home ? `${home}/coredns` : repository;
  const release = name.startsWith("kube-")
    ? cluster.kubernetesVersion?.replace(/^(?=\d)/, "v").replace("+", "_")
    : undefined;
  return `${folder}/${name}:${own?.imageTag || release || usual.tag}`;
}

function isLeftOut(name: string, { cluster, node }: KubeadmConfig, version: Version): boolean {
  if (name === "etcd") return cluster.etcd.external !== undefined;
  const settings = { coredns: cluster.dns, "kube-proxy": cluster.proxy }[name];
  if (!settings) return false;
  // An older kubeadm pulls the image of an add-on that it skips.
  const isSkipped = atLeast(version, 1, 31) && node.skipPhases.some((one) => ["addon", `addon/${name}`].includes(one));
  return settings.disabled === true || isSkipped;
}

function requireImageName(name: string): void {
  try {
    parseImageRef(name);
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    throw badBootstrapData(`names an image wrongly: ${caught.message}`, "Mend its imageRepository or imageTag.");
  }
}

function documentOfKind<Schema extends z.ZodType>(
  kind: string,
  schema: Schema,
  texts: readonly string[],
): z.output<Schema> | undefined {
  const found = texts.flatMap((text) => [...parseAllDocuments(text)]).find((document) => document.get("kind") === kind);
  if (!found) return undefined;
  const { data, error } = schema.safeParse(JSON.parse(JSON.stringify(found), (_, value) => value ?? undefined));
  if (!error) return data;
  const field = error.issues[0]?.path.join(".");
  throw badBootstrapData(`has a ${kind} whose ${field} is not one that kubeadm takes`, "Mend it in the KubeadmConfig.");
}
