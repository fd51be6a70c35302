import { isUtf8 } from "node:buffer";
import { messageOf } from "../../shared/errors.ts";
import { decodeStep } from "../engine/steps.ts";
import { expandGlob } from "../host/glob.ts";
import type { Host } from "../host/host.ts";
import type { Ledger } from "../state/ledger.ts";

export interface Configs {
  /** By path, with their secrets still in them. */
  readonly texts: Map<string, string>;
  /** By path, the reason. */
  readonly omitted: Map<string, string>;
  /** Of files that are never sent, to be blanked wherever else they show. */
  readonly withheld: string[];
}

const UNITS = ["containerd", "kubelet", "k3s", "k3s-agent", "etcd"];

const CONFIGS = [
  "/etc/os-release",
  "/etc/hosts",
  "/etc/resolv.conf",
  "/etc/containerd/*.toml",
  "/etc/containerd/conf.d/*.toml",
  "/etc/containerd/certs.d/*/hosts.toml",
  "/etc/crictl.yaml",
  "/etc/cni/net.d/*.conf*",
  "/etc/kubernetes/kkctl/kubeadm.yaml",
  "/etc/kubernetes/kubelet.conf",
  "/etc/kubernetes/manifests/*.yaml",
  "/var/lib/kubelet/config.yaml",
  "/var/lib/kubelet/kubeadm-flags.env",
  "/etc/rancher/k3s/config.yaml",
  "/etc/rancher/k3s/config.yaml.d/*.yaml",
  "/etc/rancher/k3s/registries.yaml",
  "/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
  ...UNITS.map((unit) => `/etc/systemd/system/${unit}.service`),
  ...UNITS.map((unit) => `/etc/systemd/system/${unit}.service.d/*.conf`),
];

const MOST_BYTES = 256 * 1024;
const READABLE_BY_ALL = 0o004;

/** The known configuration files, and those of the plan that any user of the node could read. */
export async function readConfigs(host: Host, ledger: Ledger): Promise<Configs> {
  const configs: Configs = { texts: new Map(), omitted: new Map(), withheld: [] };
  const planned = ledger.entries().flatMap(({ step }) => {
    const { kind } = decodeStep(step);
    return kind.case === "file" ? [kind.value] : [];
  });
  const known = new Set(
    (await Promise.all(CONFIGS.map((pattern) => expandGlob(host, pattern).catch(() => [])))).flat(),
  );
  const marked = planned.filter(({ sensitive }) => sensitive).map(({ path }) => host.realPath(path).catch(() => path));
  const sensitive = new Set(await Promise.all(marked));

  const read = async (path: string): Promise<string | undefined> => {
    const info = await host.stat(path);
    if (info?.type !== "file") return undefined;
    if (info.size > MOST_BYTES) return "too large";
    const content = (await host.read(path)) ?? Buffer.alloc(0);
    if (!isUtf8(content) || content.includes(0)) return "not text";
    const isSensitive = sensitive.has(await host.realPath(path));
    if (isSensitive || !(known.has(path) || info.mode & READABLE_BY_ALL)) {
      configs.withheld.push(content.toString());
      return isSensitive ? "sensitive" : "not readable by all";
    }
    configs.texts.set(path, content.toString());
    return undefined;
  };
  for (const path of new Set([...known, ...planned.map((file) => file.path)])) {
    const reason = await read(path).catch(messageOf);
    if (reason !== undefined) configs.omitted.set(path, reason);
  }
  return configs;
}
