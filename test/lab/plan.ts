import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "yaml";
import { downloadsFolder } from "./cache/downloads.ts";
import { runtimeVersions } from "./cache/rootfs.ts";
import type { Host } from "./host.ts";
import type { Lab } from "./lab.ts";
import type { Registry } from "./services/registry.ts";
import { ETCD_TAG, VERSIONS } from "./versions.ts";

/** Plan fields, unchecked so that a test can write wrong ones. */
type Fields = Record<string, unknown>;

export interface LabPlanOptions {
  name?: string;
  /** By default all of the lab's. With `kubernetes`, the first is the control plane. */
  hosts?: Host[];
  /** A version, or true for the lab's default. Without it the plan manages hosts only. */
  kubernetes?: string | true;
  /** Mirrors registry.k8s.io and docker.io. */
  registry?: Registry;
  /** Merged over each node, by host name. */
  nodes?: Record<string, Fields>;
  /** Merged over the spec. Arrays replace, and undefined removes. */
  spec?: Fields;
}

/** CoreDNS 1.8.4 predates options in kubeadm's own Corefile, and the lab has no DNS to forward to. */
const corefile = (domain: unknown): string => `.:53 {
    errors
    health
    ready
    kubernetes ${domain} in-addr.arpa ip6.arpa {
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }
    cache 30
    reload
}
`;

/** Lab hosts may lack CAP_SYS_RESOURCE and the hugetlb cgroup. */
export const CONTAINERD_CONFIG = {
  plugins: { "io.containerd.grpc.v1.cri": { restrict_oom_score_adj: true, disable_hugetlb_controller: true } },
};

/** Hosts share the machine's disk, of which a small share may be plenty. The kubelet would evict pods and images. */
export const SHARED_DISK = { evictionHard: { "nodefs.available": "1Gi" }, imageGCHighThresholdPercent: 100 };

const LAB_RUNC = "/usr/local/sbin/lab-runc";

/** Docker has no setting like `restrict_oom_score_adj`, so on a lab host it runs pods through a runc that has one. */
export const DOCKER_FOR_PODS = {
  docker: { config: { runtimes: { lab: { path: LAB_RUNC } }, "default-runtime": "lab" } },
  files: [
    {
      path: LAB_RUNC,
      mode: "0755",
      content: `#!/bin/sh
for word; do
  case $flag in --bundle) file=$word/config.json ;; --process) file=$word ;; esac
  flag=$word
done
[ -z "$file" ] || sed -i 's/"oomScoreAdj":-[0-9]*/"oomScoreAdj":0/' "$file"
exec runc "$@"
`,
    },
  ],
};

const isFields = (value: unknown): value is Fields => value?.constructor === Object;
const fieldOf = (value: unknown, key: string): unknown => (isFields(value) ? value[key] : undefined);

export function merge(base: Fields, over: Fields = {}): Fields {
  const merged = Object.entries(over).map(([key, value]) => {
    const old = base[key];
    return [key, isFields(old) && isFields(value) ? merge(old, value) : value];
  });
  return { ...base, ...Object.fromEntries(merged) };
}

function nodeFields(host: Host, roles: string[] | undefined): Fields {
  const { user, sshPort } = host.options;
  const ssh = user || sshPort ? { user: user?.name, password: user?.password, port: sshPort } : undefined;
  return { name: host.name, address: host.address, roles, ssh };
}

/** The entry under `registries` that reaches this registry. */
export function registryFields({ options, ca, client }: Registry): Fields {
  const trust = ca ? { ca: { file: ca } } : { plainHTTP: true };
  return {
    ...trust,
    ...options.login,
    ...(client && { clientCert: { file: client.cert }, clientKey: { file: client.key } }),
  };
}

function mirrorFields(registry: Registry): Fields {
  const mirror = [registry.host, registry.options.prefix].filter(Boolean).join("/");
  return {
    registries: { [registry.host]: registryFields(registry) },
    mirrors: { "registry.k8s.io": [mirror], "docker.io": [mirror] },
  };
}

async function kubernetesFields(version: string, domain: unknown = "cluster.local"): Promise<Fields> {
  return {
    version,
    network: { plugin: "bridge", cniVersion: (await runtimeVersions()).cniPlugins },
    etcd: { imageTag: ETCD_TAG },
    dns: { imageTag: VERSIONS.coredns, corefile: corefile(domain) },
    kubeProxy: { config: { mode: "iptables", conntrack: { maxPerCore: 0 } } }, // the table's size is the machine's
  };
}

async function containerdFields(hosts: Host[], source: unknown): Promise<Fields> {
  const { containerd, runc } = await runtimeVersions();
  const allHaveOne = hosts.every(({ options }) => /^(containerd|docker)/.test(options.variant ?? ""));
  const isUpstream = source === "upstream" || (source === undefined && !allHaveOne);
  return { config: CONTAINERD_CONFIG, ...(isUpstream && { version: containerd, runcVersion: runc }) };
}

/** Writes a plan for lab hosts, with the settings that they need, to a new file. */
export async function labPlan(lab: Lab, options: LabPlanOptions = {}): Promise<{ path: string; yaml: string }> {
  const { name = "lab", hosts = lab.hosts, registry, nodes = {}, spec = {} } = options;
  const version = options.kubernetes === true ? VERSIONS.kubernetes : options.kubernetes;
  const rolesAt = (index: number): string[] =>
    index > 0 ? ["worker"] : hosts.length > 1 ? ["control-plane"] : ["control-plane", "worker"];
  const usesDocker = spec.runtime === "docker";
  const usesContainerd = !usesDocker && Boolean(version || registry || spec.containerd);
  const defaults = {
    ssh: { key: { file: lab.sshKey } },
    nodes: hosts.map((host, index) => merge(nodeFields(host, version ? rolesAt(index) : undefined), nodes[host.name])),
    ...(usesContainerd && {
      downloads: { folder: await downloadsFolder(version ? [version] : undefined) },
      containerd: await containerdFields(hosts, fieldOf(spec.containerd, "source")),
    }),
    ...(usesDocker && { downloads: { folder: await downloadsFolder(version ? [version] : undefined) } }),
    ...(usesDocker && version && DOCKER_FOR_PODS),
    ...(version && { kubernetes: await kubernetesFields(version, fieldOf(spec.kubernetes, "domain")) }),
    ...(registry && mirrorFields(registry)),
  };
  const document = { apiVersion: "kkctl/v1", kind: "Plan", metadata: { name }, spec: merge(defaults, spec) };
  const yaml = stringify(document, { aliasDuplicateObjects: false });
  const path = join(await lab.tempDir("plan"), "plan.yaml");
  await writeFile(path, yaml);
  return { path, yaml };
}
