import { isIP } from "node:net";
import { SHORTEST_PASSPHRASE } from "../../shared/product.ts";
import { containsAddress, formatCidr } from "../../shared/values/cidr.ts";
import { withoutBrackets } from "../../shared/values/host.ts";
import type { Report } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";
import type { KubernetesSpec } from "../schema/kubernetes.ts";
import { each } from "./check.ts";

const SYSTEM_FOLDERS = ["/etc", "/usr/local", "/home", "/root", "/opt/kkctl", "/var/lib/kkctl", "/var/log"];

/** Checks that the pod and service ranges have the same IP families, in the same order. */
export function rangeFamiliesMatch({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { podCIDR, serviceCIDR } = kubernetes.network;
  const [pods, services] = [podCIDR, serviceCIDR].map((ranges) => ranges.map(({ family }) => `IPv${family}`).join(","));
  if (!["IPv4", "IPv6", "IPv4,IPv6"].includes(pods ?? "")) {
    const remedy = "Give one range, or for dual stack an IPv4 and then an IPv6 one.";
    report(["kubernetes", "network", "podCIDR"], `the pod ranges are ${pods}`, remedy);
  } else if (pods !== services) {
    const remedy = "Give both fields the same families, in the same order.";
    report(
      ["kubernetes", "network", "serviceCIDR"],
      `the service ranges are ${services}, and the pod ranges ${pods}`,
      remedy,
    );
  }
}

export function rangesHaveRoom({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { serviceCIDR } = kubernetes.network;
  for (const range of serviceCIDR.filter(({ family, prefix }) => prefix > (family === 4 ? 28 : 124))) {
    report(
      ["kubernetes", "network", "serviceCIDR"],
      `${formatCidr(range)} is too small`,
      "Give it 16 addresses or more.",
    );
  }
  podRangesHold(1, kubernetes, report);
}

/** Whether every pod range has a subnet for each of `nodes` nodes. It reports the ranges that do not. */
export function podRangesHold(nodes: number, { network }: KubernetesSpec, report: Report): boolean {
  const tight = network.podCIDR.flatMap((range) => {
    const size = range.family === 4 ? network.nodeMaskSize : network.nodeMaskSizeV6;
    const room = Math.floor(2 ** (size - range.prefix));
    return room < nodes ? [`${formatCidr(range)} has room for only ${room} nodes with a /${size} each`] : [];
  });
  for (const message of tight)
    report(["kubernetes", "network", "podCIDR"], message, "Use a wider range or a longer nodeMaskSize.");
  return tight.length === 0;
}

export function nodesSuitCluster({ kubernetes, nodes, scripts }: Spec, report: Report): void {
  if (!kubernetes) return;
  const [first, second] = kubernetes.network.podCIDR;
  each(nodes, ({ name, roles, address, internalAddress, internalAddressV6 }, index) => {
    if (roles.length === 0 && !scripts.some(({ select }) => select?.nodes?.includes(name))) {
      report(["nodes", index, "roles"], "a cluster's node has no role", "Give it `roles: [worker]` or another.");
    }
    const family = isIP(internalAddress ?? address);
    if (family !== 0 && family !== first?.family && !/^(127\.|::1$)/.test(internalAddress ?? address)) {
      const remedy = `Give the node an IPv${first?.family} internalAddress.`;
      report(["nodes", index, "internalAddress"], `the node's address is IPv${family}, unlike podCIDR`, remedy);
    }
    if (internalAddressV6 === undefined && roles.every((role) => role === "registry")) return;
    if (second ? isIP(internalAddressV6 ?? "") !== 6 : internalAddressV6 !== undefined) {
      const message = second ? "a node of a dual-stack cluster has no IPv6 address" : "the cluster is not dual stack";
      report(["nodes", index, "internalAddressV6"], message, second ? "Give it one here." : "Take this field out.");
    }
  });
}

export function endpointHasServer({ kubernetes, nodes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { endpoint, loadBalancer } = kubernetes;
  const controlPlanes = nodes.filter(({ roles }) => roles.includes("control-plane"));
  const at = ["kubernetes", "endpoint"];
  if (loadBalancer.type === "haproxy" && loadBalancer.address) {
    report(["kubernetes", "loadBalancer", "address"], "HAProxy runs on each node, and has no address", "Take it out.");
  } else if (loadBalancer.type === "external" && !endpoint && !loadBalancer.address) {
    report(at, "nothing says where the external balancer is", "Give its name here, or loadBalancer.address.");
  } else if (
    endpoint &&
    isIP(endpoint.host) &&
    (loadBalancer.type ?? "haproxy") === "haproxy" &&
    !loadBalancer.address
  ) {
    const [only] = controlPlanes;
    if (
      !loadBalancer.type &&
      controlPlanes.length === 1 &&
      [only?.address, only?.internalAddress].includes(endpoint.host)
    )
      return;
    const remedy = "Give a name, or set `loadBalancer: {type: external}` if a balancer answers there.";
    report(at, `${endpoint.host} is not the address of the cluster's only control plane`, remedy);
  }
}

export function etcdHasOnePlace(spec: Spec, report: Report): void {
  const { kubernetes, nodes } = spec;
  const external = kubernetes?.etcd.external;
  each(nodes, ({ roles }, index) => {
    if (!roles.includes("etcd") || (kubernetes && !external)) return;
    const message = `the node has the role etcd, but ${kubernetes ? "etcd is external" : "the plan has no cluster"}`;
    report(["nodes", index, "roles"], message, "Take the role out.");
  });
  if (external && Boolean(external.clientCert) !== Boolean(external.clientKey)) {
    report(["kubernetes", "etcd", "external"], "clientCert and clientKey go together", "Give both or neither.");
  }
}

export function kubeVipHasAddress({ kubernetes, nodes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { loadBalancer, endpoint, network } = kubernetes;
  const { type, address } = loadBalancer;
  const refuse = (field: string, message: string, remedy: string): void =>
    report(["kubernetes", "loadBalancer", field], message, remedy);
  if (type !== "kube-vip") {
    for (const field of (["interface", "imageTag"] as const).filter((name) => loadBalancer[name] !== undefined)) {
      refuse(field, `only kube-vip takes ${field}`, "Set `type: kube-vip`, or take it out.");
    }
    return;
  }
  const free = "Give an unused address on the control planes' subnet.";
  const owner = nodes.find((node) =>
    [node.address, node.internalAddress, node.internalAddressV6].includes(address ?? ""),
  );
  const range = [...network.podCIDR, ...network.serviceCIDR].find((cidr) => address && containsAddress(cidr, address));
  if (!address) refuse("address", "kube-vip needs an address", free);
  else if (owner) refuse("address", `${address} is the address of ${owner.name}`, free);
  else if (range) refuse("address", `${address} is in ${formatCidr(range)}`, free);
  else if (endpoint && isIP(endpoint.host) && endpoint.host !== address) {
    report(["kubernetes", "endpoint"], `${endpoint.host} is not kube-vip's address`, `Give a name, or ${address}.`);
  }
}

/**
 * Refuses a kubelet folder that contains other data. A reset deletes the kubelet's entries in its folder, and their
 * names are common ones.
 */
export function kubeletHasOwnFolder(
  { kubernetes, containerd, docker, ownRegistry, agent }: Spec,
  report: Report,
): void {
  if (!kubernetes) return;
  const { kubelet, etcd } = kubernetes;
  const prefix = kubelet.dataDir.replace(/\/?$/, "/");
  const others = [
    etcd.backup.folder,
    etcd.dataDir,
    ownRegistry.dataDir,
    containerd?.dataDir,
    docker?.dataDir,
    agent.folder,
    ...SYSTEM_FOLDERS,
  ];
  const inside = others.find((folder) => folder !== undefined && `${folder}/`.startsWith(prefix));
  if (inside === undefined) return;
  report(
    ["kubernetes", "kubelet", "dataDir"],
    `a reset clears out the kubelet's folder, and ${inside} lies in it`,
    `Give the kubelet a folder of its own, such as ${prefix}kubelet.`,
  );
}

export function bucketGetsBackups(spec: Spec, report: Report): void {
  const backup = spec.kubernetes?.etcd.backup;
  const at = ["kubernetes", "etcd", "backup"];
  if (typeof backup?.passphrase === "string" && backup.passphrase.length < SHORTEST_PASSPHRASE)
    report([...at, "passphrase"], "the passphrase is too short", `Use ${SHORTEST_PASSPHRASE} characters or more.`);
  if (!backup?.s3) return;
  if (backup.passphrase === undefined)
    report(
      [...at, "s3"],
      "a backup holds the cluster's CAs, so it needs a passphrase",
      "Add `passphrase` beside `s3`.",
    );
  if (!backup.enabled)
    report([...at, "s3"], "with `enabled: false` no timer would send a backup", "Take one of the two out.");
  if (backup.s3.virtualHost && isIP(withoutBrackets(backup.s3.endpoint.hostname)))
    report([...at, "s3", "virtualHost"], "an IP address has no room for a bucket's name", "Take it out.");
  if (backup.s3.endpoint.pathname !== "/" || backup.s3.endpoint.username)
    report(
      [...at, "s3", "endpoint"],
      "the endpoint has a path or a login",
      "Give those as `bucket`, `prefix` and the keys.",
    );
}
