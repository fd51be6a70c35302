import * as z from "zod";
import { formatCidr } from "../../../../shared/values/cidr.ts";
import { atLeast, parseVersion } from "../../../../shared/values/version.ts";
import { ROUTED, rangeOf } from "../chart.ts";
import { lacks, type Network, type PluginManifest } from "../manifest.ts";

const NODE_ADDRESS = "kubernetes-internal-ip";
const DETECTION = /^(first-found|kubernetes-internal-ip|(can-reach|interface|skip-interface|cidr)=.+)$/;
/** The shortest prefix that Calico takes for a block of addresses. */
const WIDEST_BLOCK = { 4: 20, 6: 116 };

const values = z.strictObject({
  encapsulation: z.enum(["IPIP", "IPIPCrossSubnet", "VXLAN", "VXLANCrossSubnet", "None"]).default("IPIP"),
  natOutgoing: z.boolean().default(true),
  natOutgoingV6: z.boolean().default(false),
  mtu: z.int().min(0).max(65535).default(0),
  autodetection: z.string().regex(DETECTION, "expected a method such as interface=eth0").default(NODE_ADDRESS),
  typhaReplicas: z.int().min(0).default(0),
});

/** Without VXLAN, nodes learn each other's routes by BGP. */
const CARRIERS = {
  IPIP: "TCP port 179 and IP protocol 4",
  IPIPCrossSubnet: `TCP port 179, IP protocol 4 and ${ROUTED}`,
  VXLAN: "UDP port 4789",
  VXLANCrossSubnet: `UDP port 4789 and ${ROUTED}`,
  None: `TCP port 179 and ${ROUTED}`,
};

const hasTypha = (network: Network): boolean => Boolean(network.values.typhaReplicas);

export function manifestUsesBgp(network: Network): boolean {
  return !values.parse(network.values).encapsulation.startsWith("VXLAN");
}

export const calicoManifest: PluginManifest = {
  namespace: "kube-system",
  oldestVersion: "v3.25.0",
  firstUnfitVersion: "v3.32.0",
  values,
  // The first node to start makes the IP pools from these, and none looks at them again.
  fixedValues: ["encapsulation", "natOutgoing", "natOutgoingV6"],
  allowsDualStack: true,
  usesTunnel: (network) => values.parse(network.values).encapsulation === "VXLAN",
  carrier: (network) => CARRIERS[values.parse(network.values).encapsulation],

  url: (tag, network) =>
    `https://raw.githubusercontent.com/projectcalico/calico/${tag}/manifests/calico${hasTypha(network) ? "-typha" : ""}.yaml`,

  images(tag, network) {
    const registry = atLeast(parseVersion(tag), 3, 31) ? "quay.io" : "docker.io";
    const names = ["cni", "node", "kube-controllers", ...(hasTypha(network) ? ["typha"] : [])];
    return names.map((name) => `${registry}/calico/${name}:${tag}`);
  },

  configure(objects, tag, network) {
    const { mtu, typhaReplicas } = values.parse(network.values);
    const node = objects.container("calico-node", "calico-node", tag);
    const variables = variablesOf(network);
    node.env = [
      // NODEIP comes first, as a detection method may refer to it: can-reach=$(NODEIP).
      { name: "NODEIP", valueFrom: { fieldRef: { fieldPath: "status.hostIP" } } },
      ...(node.env ?? []).filter(({ name }) => !(name in variables)),
      ...Object.entries(variables).map(([name, value]) => ({ name, value: String(value) })),
    ];
    objects.editData("calico-config", "veth_mtu", () => String(mtu));
    if (rangeOf(network.podCIDR, 6)) objects.editData("calico-config", "cni_network_config", withBothFamilies);
    if (typhaReplicas > 0) objects.setReplicas("calico-typha", typhaReplicas);
    if (manifestUsesBgp(network)) return;
    // VXLAN needs no BGP, and probes of a BIRD that does not run would fail.
    objects.editData("calico-config", "calico_backend", () => "vxlan");
    for (const exec of [node.livenessProbe?.exec, node.readinessProbe?.exec]) {
      if (exec) exec.command = exec.command.filter((word) => !word.startsWith("-bird"));
    }
  },
};

function variablesOf(network: Network): Record<string, string | number | boolean> {
  const { encapsulation, natOutgoing, natOutgoingV6, mtu, autodetection } = values.parse(network.values);
  const modeOf = (kind: string): string =>
    encapsulation.startsWith(kind) ? encapsulation.slice(kind.length) || "Always" : "Never";
  const [ipv4, ipv6] = [rangeOf(network.podCIDR, 4), rangeOf(network.podCIDR, 6)];
  return {
    // The ConfigMap has the MTU too, but only a change here restarts the pods.
    FELIX_IPINIPMTU: mtu,
    FELIX_VXLANMTU: mtu,
    ...(ipv4 && {
      IP_AUTODETECTION_METHOD: autodetection,
      CALICO_IPV4POOL_CIDR: formatCidr(ipv4),
      CALICO_IPV4POOL_BLOCK_SIZE: Math.max(network.nodeMaskSize, WIDEST_BLOCK[4]),
      CALICO_IPV4POOL_IPIP: modeOf("IPIP"),
      CALICO_IPV4POOL_VXLAN: modeOf("VXLAN"),
      CALICO_IPV4POOL_NAT_OUTGOING: natOutgoing,
    }),
    ...(ipv6 && {
      IP6: "autodetect",
      IP6_AUTODETECTION_METHOD: NODE_ADDRESS,
      FELIX_IPV6SUPPORT: true,
      CALICO_IPV6POOL_CIDR: formatCidr(ipv6),
      CALICO_IPV6POOL_BLOCK_SIZE: Math.max(network.nodeMaskSizeV6, WIDEST_BLOCK[6]),
      CALICO_IPV6POOL_VXLAN: modeOf("VXLAN"),
      CALICO_IPV6POOL_NAT_OUTGOING: natOutgoingV6,
    }),
  };
}

/** Turns on both IP families in the CNI configuration. That is a template with bare placeholders, and not yet JSON. */
function withBothFamilies(template: string): string {
  const ipam = /"type":\s*"calico-ipam"/;
  if (!ipam.test(template)) throw lacks("calico-ipam in its CNI configuration");
  return template.replace(ipam, '$&, "assign_ipv4": "true", "assign_ipv6": "true"');
}
