import { posix } from "node:path";
import { type Check, each } from "../../../plan/checks/check.ts";
import type { Report } from "../../../plan/mistakes.ts";
import { POD_SECTIONS } from "../../../plan/model/cluster.ts";
import { nameImage } from "../../../plan/model/image-names.ts";
import { mirrorKey } from "../../../plan/model/registries.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import { type KubernetesSpec, k3sRelease } from "../../../plan/schema/kubernetes.ts";
import { formatImageRef, type ImageRef } from "../../../shared/registry/reference.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import { kubeProxyFields } from "./config.ts";
import { k3sImages, mirroredFolder } from "./images.ts";
import { hasOwnFlannel, isK3s } from "./unit.ts";

const BUILT_IN = "Take it out: k3s has its own.";
const hasKeys = (value: object): boolean => Object.keys(value).length > 0;

/** Fields under `kubernetes` that k3s has no way to follow, each with a test of whether it is set. */
const INEXPRESSIBLE: readonly [field: string, isSet: (kubernetes: KubernetesSpec) => unknown, remedy: string][] = [
  ["kubeadm", ({ kubeadm }) => Object.values(kubeadm).some(hasKeys), "Use `kubernetes.k3s.serverConfig`."],
  ...POD_SECTIONS.map((section): (typeof INEXPRESSIBLE)[number] => [
    `${section}.extraVolumes`,
    (kubernetes) => kubernetes[section].extraVolumes.length > 0,
    "Take it out: k3s runs on the node itself, and sees all its files.",
  ]),
  ["audit", ({ audit }) => audit?.enabled, "Put the policy under `files`, and the flags in `apiServer.extraArgs`."],
  ["oidc", ({ oidc }) => oidc, "Give the oidc flags in `apiServer.extraArgs`."],
  ["encryption", ({ encryption }) => encryption?.enabled, "Set `secrets-encryption: true` in `k3s.serverConfig`."],
  ["hardening", ({ hardening }) => hardening, "Take it out: k3s has a benchmark and a hardening guide of its own."],
  ["dns.imageTag", ({ dns }) => dns.imageTag, BUILT_IN],
  ["dns.imageSource", ({ dns }) => dns.imageSource, BUILT_IN],
  ["dns.corefile", ({ dns }) => dns.corefile, "Add a ConfigMap named coredns-custom under `addons`."],
  ["etcd.imageTag", ({ etcd }) => etcd.imageTag, BUILT_IN],
  ["etcd.imageSource", ({ etcd }) => etcd.imageSource, BUILT_IN],
  ["etcd.systemd", ({ etcd }) => etcd.systemd, BUILT_IN],
  ["etcd.version", ({ etcd }) => etcd.version, BUILT_IN],
  ["etcd.external", ({ etcd }) => etcd.external, "Take it out: kkctl runs k3s with its embedded etcd."],
  ["etcd.dataDir", ({ etcd }) => etcd.dataDir !== "/var/lib/etcd", "Mount the disk at /var/lib/rancher/k3s/server/db."],
  [
    "loadBalancer.type",
    ({ loadBalancer }) => loadBalancer.type && loadBalancer.type !== "external",
    "Take it out: each k3s node balances over the servers by itself.",
  ],
];

const FLANNEL_FIELDS = ["version", "cniVersion", "values"] as const;

/** Keys of config.yaml that the plan's own fields decide, or that kkctl relies on. */
const RESERVED_KEYS: Partial<Record<string, string>> = {
  "cluster-cidr": "network.podCIDR",
  "service-cidr": "network.serviceCIDR",
  "cluster-dns": "network.serviceCIDR",
  "cluster-domain": "domain",
  "tls-san": "certSANs",
  "https-listen-port": "endpoint",
  disable: "k3s.disable",
  "pause-image": "pause.imageTag",
  "kubelet-arg": "kubelet.extraArgs",
  "kube-proxy-arg": "kubeProxy.config",
  "kube-apiserver-arg": "apiServer.extraArgs",
  "kube-controller-manager-arg": "controllerManager.extraArgs",
  "kube-scheduler-arg": "scheduler.extraArgs",
  "etcd-arg": "etcd.extraArgs",
};
const OWN_KEYS = new Set([
  ...["token", "token-file", "agent-token", "agent-token-file", "server", "cluster-init", "cluster-reset"],
  ...["node-name", "with-node-id", "node-ip", "node-taint", "data-dir", "datastore-endpoint", "write-kubeconfig"],
  ...["docker", "container-runtime-endpoint", "private-registry", "system-default-registry", "rootless"],
  ...["disable-agent", "disable-etcd", "disable-apiserver"],
]);

/** Kubelet settings that k3s passes as flags before 1.32. A flag beats the configuration file. */
const KUBELET_FLAGS = new Set([
  ...["address", "authentication", "authorization", "evictionHard", "evictionMinimumReclaim", "healthzBindAddress"],
  ...["protectKernelDefaults", "readOnlyPort", "resolvConf", "serializeImagePulls", "staticPodPath", "tlsCertFile"],
  ...["tlsPrivateKeyFile", "cgroupDriver", "clusterDNS", "clusterDomain"],
]);

export const k3sChecks: readonly Check[] = [distributionMatches, k3sCanExpress, k3sKeysAreFree, k3sCanNameImages];

function distributionMatches({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { distribution, version, k3s } = kubernetes;
  if (distribution === "k3s") {
    if (/^(-rc\d+)?\+k3s\d+$/.test(k3sRelease(version).suffix) && version.major === 1) return;
    report(
      ["kubernetes", "version"],
      `${formatVersion(version)} is not a k3s release`,
      "Give one such as v1.30.4+k3s1.",
    );
  } else if (/k3s/i.test(version.suffix)) {
    report(["kubernetes", "version"], `${formatVersion(version)} is a k3s release`, "Add `distribution: k3s`.");
  } else if (Object.values(k3s).some(hasKeys)) {
    report(
      ["kubernetes", "k3s"],
      "kubernetes.k3s has no meaning for kubeadm",
      "Take it out, or add `distribution: k3s`.",
    );
  }
}

function k3sCanExpress(spec: Spec, report: Report): void {
  const { kubernetes } = spec;
  if (!kubernetes || !isK3s(spec)) return;
  const refuse = (path: readonly string[], remedy: string): void =>
    report(path, `k3s cannot express ${path.join(".")}`, remedy);
  if (spec.images.readOnly) refuse(["images", "readOnly"], "Make the registry a mirror instead.");
  each(INEXPRESSIBLE, ([field, isSet, remedy]) => {
    if (isSet(kubernetes)) refuse(["kubernetes", ...field.split(".")], remedy);
  });
  each(Object.entries(spec.containerd ?? {}), ([field, value]) => {
    if (hasKeys(Object(value))) refuse(["containerd", field], "Take it out: k3s runs its own containerd.");
  });
  if (spec.nodes.some(({ roles }) => roles.includes("etcd"))) {
    each(spec.nodes, ({ roles }, index) => {
      if (roles.includes("etcd") === roles.includes("control-plane")) return;
      const remedy = "Give the role `etcd` to all control planes and no other node, or to none.";
      report(["nodes", index, "roles"], "k3s cannot express an etcd apart from the control planes", remedy);
    });
  }
  each(hasOwnFlannel(spec) ? FLANNEL_FIELDS : [], (field) => {
    if (!hasKeys(Object(kubernetes.network[field]))) return;
    refuse(["kubernetes", "network", field], "Its flannel takes flannel-backend under `kubernetes.k3s.serverConfig`.");
  });
  each(kubeProxyFields(kubernetes), ({ path, flag }) => {
    if (!flag)
      refuse(
        ["kubernetes", "kubeProxy", "config", ...path],
        "Take it out. docs/guides/k3s.md lists the fields that work.",
      );
  });
  each(Object.entries(atLeast(kubernetes.version, 1, 32) ? {} : kubernetes.kubelet.config), ([key, value]) => {
    if (!KUBELET_FLAGS.has(key) && !(key === "failSwapOn" && value)) return;
    refuse(["kubernetes", "kubelet", "config", key], "Before v1.32, give it as a flag under `kubelet.extraArgs`.");
  });
}

function k3sKeysAreFree({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  for (const section of ["serverConfig", "agentConfig"] as const) {
    for (const key of Object.keys(kubernetes.k3s[section])) {
      const name = key.replace(/\+$/, "");
      const field = RESERVED_KEYS[name];
      if (!field && !OWN_KEYS.has(name)) continue;
      const remedy = field ? `Use \`kubernetes.${field}\`.` : "Take it out.";
      report(["kubernetes", "k3s", section, key], `kkctl decides ${name} itself`, remedy);
    }
  }
}

/** Refuses a renaming that k3s cannot follow. It renames its own images only as a whole: see `mirroredFolder`. */
function k3sCanNameImages(spec: Spec, report: Report): void {
  const { registry } = spec.images;
  if (!registry || !isK3s(spec)) return;
  const folder = mirroredFolder(spec);
  const pathOf = ({ repository }: ImageRef): string =>
    folder === undefined ? repository : posix.join(registry.path, repository.replace(/^rancher\//, `${folder}/`));
  const names = k3sImages(spec).map(({ source }) => ({ source, ref: nameImage(source, spec.images) }));
  const misnamed = names.find(({ source, ref }) => ref.repository !== pathOf(source));
  const written = posix.join(formatHostPort(registry), registry.path);
  const isMirror = Object.entries(spec.mirrors).some(
    ([key, list]) =>
      mirrorKey(key) === "docker.io" && list.some((one) => posix.join(formatHostPort(one), one.path) === written),
  );
  if (misnamed) {
    report(
      ["images"],
      `k3s cannot be told to pull ${formatImageRef(misnamed.ref)}`,
      "Rewrite docker.io/rancher as a whole.",
    );
  } else if (names[0] && folder !== undefined && !isMirror) {
    const remedy = `List ${written} under mirrors."docker.io", through which k3s can rename its images.`;
    report(["images"], `k3s cannot be told to pull ${formatImageRef(names[0].ref)}`, remedy);
  }
}
