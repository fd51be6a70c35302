import * as z from "zod";
import { parseImageRef, parseRegistryAddress, parseTag } from "../../shared/registry/reference.ts";
import { parseCidr } from "../../shared/values/cidr.ts";
import { parseHost, parseHostPort, parseIp } from "../../shared/values/host.ts";
import { parseVersion, type Version } from "../../shared/values/version.ts";
import { chartVersion } from "./addons.ts";
import { hybridnet, metricsServer, multus } from "./built-in-addons.ts";
import { dnsSettings } from "./dns.ts";
import { absolutePath, duration, httpUrl, matching, parsed, passThrough, text } from "./fields.ts";
import { dnsName } from "./nodes.ts";
import { storage } from "./storage.ts";

const k3s = z
  .strictObject({
    disable: z
      .array(z.enum(["traefik", "servicelb", "local-storage", "metrics-server", "runtimes"]))
      .default([])
      .describe("Components that come with k3s and are not wanted."),
    images: z
      .array(parsed(parseImageRef))
      .default([])
      .describe("The lines of the release's k3s-images.txt, to pull. The default is the release's air-gap archive."),
    serverConfig: passThrough.describe("Further keys of config.yaml on control planes."),
    agentConfig: passThrough.describe("Further keys of config.yaml on every node."),
  })
  .prefault({})
  .describe("For `distribution: k3s`.");

const external = z.strictObject({
  endpoints: z.array(httpUrl).min(1),
  ca: text.optional().describe("Its CA certificate, as PEM."),
  clientCert: text.optional(),
  clientKey: text.optional(),
});

const s3 = z.strictObject({
  endpoint: httpUrl.describe("The server, without the bucket."),
  bucket: matching(/^[\w.-]{3,255}$/, "a bucket's name", "Give the name alone, and a folder as `prefix`."),
  prefix: matching(
    /^\w[\w.-]*(\/\w[\w.-]*)*$/,
    "a prefix",
    "Write one such as clusters/prod, with no slash at either end.",
  )
    .optional()
    .describe("The folder in the bucket. The default is the plan's name."),
  region: matching(/^[\w-]+$/, "a region", "Write one such as eu-west-1.").prefault("us-east-1"),
  accessKey: text,
  secretKey: text,
  ca: text.optional().describe("The CA of the server's certificate, as PEM, if it is a private one."),
  virtualHost: z.boolean().default(false).describe("Puts the bucket in the host's name, and not in the path."),
  keep: z.int().min(1).default(30).describe("How many of its backups each control plane keeps in the bucket."),
});

const backup = z.strictObject({
  enabled: z.boolean().default(true).describe("Whether each etcd node saves snapshots by a timer."),
  schedule: matching(
    /^[\w *:,./~+-]+$/,
    "a calendar expression",
    'Write one as systemd does, such as "daily" or "*:0/30".',
  )
    .prefault("daily")
    .describe("A systemd calendar expression."),
  keep: z.int().min(1).default(7).describe("How many snapshots each node keeps."),
  folder: absolutePath.prefault("/var/backups/etcd"),
  s3: s3.optional().describe("Where the control planes send a whole backup after each snapshot."),
  passphrase: text.optional().describe("Encrypts whole backups. Keep a copy away from the cluster."),
});

const etcdSettings = {
  dataDir: absolutePath.prefault("/var/lib/etcd"),
  systemd: z
    .boolean()
    .default(false)
    .describe("Runs etcd from its release under systemd, even where the nodes of role `etcd` are the control planes."),
  version: parsed(parseVersion).optional().describe("The release that runs under systemd. The default is the image's."),
  external: external.optional().describe("An etcd that someone else runs."),
  backup: backup.prefault({}),
};

const certificates = z.strictObject({
  autoRenew: z.boolean().default(true).describe("Whether a daily timer on the nodes renews certificates that are due."),
  renewBefore: duration.prefault("90d").describe("How long before its expiry a certificate is due."),
});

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
  plugin: z.enum(["bridge", "calico", "cilium", "flannel", "hybridnet", "kube-ovn", "none"]),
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
  check: z
    .boolean()
    .default(true)
    .describe("Whether kkctl proves the pod network after a build, an upgrade or a change of the network."),
  hybridnet,
  multus,
});

const loadBalancer = z.strictObject({
  type: z
    .enum(["haproxy", "kube-vip", "external"])
    .optional()
    .describe("What answers at the endpoint. The default is the one control plane, or HAProxy if there are several."),
  address: parsed(parseIp).optional().describe("kube-vip's address, or an external balancer's that DNS lacks."),
  interface: matching(/^[\w.:@-]{1,15}$/, "a network interface", "Write one such as eth0.")
    .optional()
    .describe("Where kube-vip raises its address. The default is the interface on that address's subnet."),
  imageTag: parsed(parseTag).optional().describe("Of kube-vip."),
});

const names = z.array(z.string()).optional();
const auditStages = z.array(z.enum(["RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"])).optional();

const auditRule = z.strictObject({
  level: z.enum(["None", "Metadata", "Request", "RequestResponse"]),
  users: names,
  userGroups: names,
  verbs: names,
  resources: z
    .array(z.strictObject({ group: z.string().optional(), resources: names, resourceNames: names }))
    .optional(),
  namespaces: names,
  nonResourceURLs: names,
  omitStages: auditStages,
  omitManagedFields: z.boolean().optional(),
});

const auditPolicy = z.strictObject({
  apiVersion: z.literal("audit.k8s.io/v1").optional(),
  kind: z.literal("Policy").optional(),
  metadata: z.strictObject({ name: z.string() }).optional(),
  omitStages: auditStages,
  omitManagedFields: z.boolean().optional(),
  rules: z.array(auditRule).min(1),
});

const audit = z.strictObject({
  enabled: z.boolean().default(true),
  policy: auditPolicy
    .optional()
    .describe("A Kubernetes audit policy. The default records who asked for what, and the changes to RBAC in full."),
  path: absolutePath.prefault("/var/log/kubernetes/audit/audit.log").describe("The log, on each control plane."),
  maxSizeMB: z.int().min(1).default(100).describe("The size at which the log is rotated."),
  keepFiles: z.int().min(1).default(10).describe("How many rotated logs are kept."),
  keepDays: z.int().min(1).default(30).describe("How long a rotated log is kept."),
});

/** The audit log of a plan that has `hardening`, and no `audit`. */
export const DEFAULT_AUDIT = audit.parse({});

const oidc = z.strictObject({
  // It stays text, as it must equal a token's `iss` to the last slash.
  issuer: matching(
    /^https:\/\/[^\s/?#@]+(?!.*\/\.well-known\/)(\/[^\s?#]*)?$/,
    "an issuer's URL",
    "Give it as the tokens' `iss` has it: with https://, and with no query and no /.well-known.",
  ),
  clientID: z.string().min(1).describe("The audience that a token must have."),
  ca: text.optional().describe("The CA of a private issuer, as PEM. The default is the node's own CAs."),
  usernameClaim: z.string().min(1).default("sub"),
  usernamePrefix: z.string().default("oidc:").describe("Keeps the issuer's users apart from the cluster's own."),
  groupsClaim: z.string().min(1).default("groups"),
  groupsPrefix: z.string().default("oidc:").describe("The same for groups, such as `system:masters`."),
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
  audit: audit.optional().describe("An audit log of the requests to the API servers."),
  oidc: oidc.optional().describe("An OpenID Connect issuer whose tokens the API servers accept."),
  encryption: z
    .strictObject({ enabled: z.boolean().default(true) })
    .optional()
    .describe("Encrypts Secrets in etcd. It cannot be turned off again."),
  hardening: z
    .enum(["cis"])
    .optional()
    .describe("Follows the CIS Kubernetes Benchmark, which also turns on `audit` and `encryption`."),
  dns: z.strictObject({ imageSource, imageTag, corefile: z.string().min(1).optional(), ...dnsSettings }).prefault({}),
  storage,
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
  metricsServer,
  drainTimeout: duration.prefault("10m").describe("How long a node's pods may take to leave it."),
  readyTimeout: duration.prefault("5m").describe("How long nodes and cluster DNS may take to become ready."),
});

export const kubernetes = fields.overwrite((given) =>
  given.distribution === "k3s" ? { ...given, version: k3sRelease(given.version) } : given,
);
export type KubernetesSpec = z.output<typeof kubernetes>;

/** The full name of a k3s release. `v1.30.4-k3s`, `v1.30.4-k3s1` and a bare `v1.30.4` all mean `v1.30.4+k3s1`. */
export function k3sRelease(version: Version): Version {
  const match = /^(?:[-+]k3s(\d*))?$/i.exec(version.suffix);
  return match ? { ...version, suffix: `+k3s${match[1] || 1}` } : version;
}
