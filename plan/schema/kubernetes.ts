import { z } from "zod";
import { parseRegistryAddress, parseTag } from "../../shared/registry/reference.ts";
import { parseCidr } from "../../shared/values/cidr.ts";
import { parseHost, parseHostPort, parseIp } from "../../shared/values/host.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { chartVersion } from "./addons.ts";
import { certificates, etcdSettings } from "./etcd.ts";
import { absolutePath, duration, matching, parsed, passThrough } from "./fields.ts";
import { k3s, k3sRelease } from "./k3s.ts";
import { dnsName } from "./nodes.ts";

const imageTag = parsed(parseTag).optional().describe("The default is the one that kubeadm asks for.");

const imageSource = parsed(parseRegistryAddress)
  .optional()
  .describe("Another publisher of the image, as REGISTRY/PATH without the image's own name.");

const extraArgs = z
  .record(matching(/^[a-z0-9][a-z0-9-]*$/, "a flag name", "Write it without the leading dashes."), z.string())
  .default({})
  .describe("Flags, without their dashes.");

const volume = z.strictObject({
  hostPath: absolutePath,
  mountPath: absolutePath.optional().describe("The default is `hostPath`."),
  name: matching(
    /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/,
    "a volume's name",
    "Use lower-case letters, digits and dashes.",
  ).optional(),
  readOnly: z.boolean().default(false),
  pathType: z.enum(["Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"]).optional(),
});

const extraVolumes = z
  .array(volume)
  .default([])
  .describe("Further paths of the node for the pod. Those that `extraArgs` name are mounted without being listed.");

const component = z.strictObject({ extraArgs, extraVolumes }).prefault({});

/** One range, or one of each family with a comma between. */
const ranges = parsed((list) => list.split(",").map(parseCidr));

const network = z.strictObject({
  plugin: z.enum(["bridge", "calico", "cilium", "flannel", "kube-ovn", "none"]),
  installFrom: z
    .enum(["chart", "manifest"])
    .optional()
    .describe("The default is the plugin's Helm chart. Calico and Flannel also publish a plain manifest."),
  version: chartVersion
    .optional()
    .describe("Of the plugin. A chart's default is one that kkctl pins. A manifest needs one."),
  values: passThrough.describe(
    "Merged over the values that kkctl gives the plugin's chart. A manifest takes a few of its own.",
  ),
  podCIDR: ranges.prefault("10.233.64.0/18"),
  serviceCIDR: ranges.prefault("10.233.0.0/18"),
  nodeMaskSize: z.int().min(8).max(30).default(24).describe("The prefix length of each node's IPv4 pod subnet."),
  nodeMaskSizeV6: z.int().min(48).max(120).default(64).describe("The same for IPv6."),
  cniVersion: parsed(parseVersion)
    .optional()
    .describe("A release of the reference CNI plugins. The default is those that the node has, else a recent release."),
});

const loadBalancer = z.strictObject({
  type: z
    .enum(["haproxy", "kube-vip", "external"])
    .optional()
    .describe("What answers at the endpoint. The default is the one control plane, or HAProxy if there are several."),
  address: parsed(parseIp).optional().describe("kube-vip's address, or an external balancer's that DNS lacks."),
  interface: matching(/^[\w.:@-]{1,15}$/, "a network interface", "Write one such as eth0.")
    .optional()
    .describe("Where kube-vip raises its address. The default is the interface of the default route."),
  imageTag: parsed(parseTag).optional().describe("Of kube-vip."),
});

const fields = z.strictObject({
  distribution: z.enum(["kubeadm", "k3s"]).default("kubeadm"),
  version: parsed(parseVersion),
  endpoint: parsed(parseHostPort)
    .optional()
    .describe("The API server's name and port. The default is api.PLAN-NAME.internal:6443."),
  loadBalancer: loadBalancer.prefault({}),
  domain: dnsName.prefault("cluster.local"),
  network,
  certSANs: z.array(parsed(parseHost)).default([]).describe("Further names for the API server's certificate."),
  apiServer: component,
  controllerManager: component,
  scheduler: component,
  etcd: z.strictObject({ imageSource, imageTag, extraArgs, ...etcdSettings }).prefault({}),
  certificates: certificates.prefault({}),
  dns: z.strictObject({ imageSource, imageTag, corefile: z.string().min(1).optional() }).prefault({}),
  pause: z.strictObject({ imageTag }).prefault({}),
  kubelet: z
    .strictObject({
      extraArgs,
      config: passThrough.describe("KubeletConfiguration fields."),
      dataDir: absolutePath.prefault("/var/lib/kubelet"),
    })
    .prefault({}),
  kubeProxy: z.strictObject({ config: passThrough.describe("KubeProxyConfiguration fields.") }).prefault({}),
  kubeadm: z
    .strictObject({
      clusterConfiguration: passThrough,
      initConfiguration: passThrough,
      joinConfiguration: passThrough,
      ignorePreflightErrors: z.array(z.string()).default([]),
    })
    .prefault({})
    .describe("Merged over the kubeadm configuration that kkctl writes."),
  k3s,
  drainTimeout: duration.prefault("10m").describe("How long a node's pods may take to leave it."),
  readyTimeout: duration.prefault("5m").describe("How long nodes and cluster DNS may take to become ready."),
});

export const kubernetes = fields.overwrite((given) =>
  given.distribution === "k3s" ? { ...given, version: k3sRelease(given.version) } : given,
);
export type KubernetesSpec = z.output<typeof kubernetes>;
