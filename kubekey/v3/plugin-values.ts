import type { Draft } from "../draft.ts";
import { type Field, firstGiven } from "../field.ts";

const VALUES = "kubernetes.network.values";

/** Each setting of Kube-OVN, by its section in v1alpha2, and the chart's value for it. v1alpha1 has no sections. */
const KUBE_OVN: Readonly<Record<string, Readonly<Record<string, string>>>> = {
  "": { enableSSL: "networking.ENABLE_SSL", tunnelType: "networking.TUNNEL_TYPE", joinCIDR: "STACK.JOIN_CIDR" },
  "ovs-ovn": { hwOffload: "func.HW_OFFLOAD" },
  "kube-ovn-controller": {
    podGateway: "STACK.POD_GATEWAY",
    checkGateway: "func.CHECK_GATEWAY",
    logicalGateway: "func.LOGICAL_GATEWAY",
    excludeIps: "networking.EXCLUDE_IPS",
    networkType: "networking.NETWORK_TYPE",
    vlanInterfaceName: "networking.vlan.VLAN_INTERFACE_NAME",
    vlanID: "networking.vlan.VLAN_ID",
    podNicType: "networking.POD_NIC_TYPE",
    enableLB: "func.ENABLE_LB",
    enableNP: "func.ENABLE_NP",
    enableEipSnat: "networking.ENABLE_EIP_SNAT",
    enableExternalVPC: "func.ENABLE_EXTERNAL_VPC",
  },
  "kube-ovn-cni": {
    enableMirror: "debug.ENABLE_MIRROR",
    iface: "networking.IFACE",
    CNIConfigPriority: "cni_conf.CNI_CONFIG_PRIORITY",
  },
  "kube-ovn-pinger": {
    pingerExternalAddress: "STACK.PINGER_EXTERNAL_ADDRESS",
    pingerExternalDomain: "STACK.PINGER_EXTERNAL_DOMAIN",
  },
};

/** The chosen plugin's settings as values of its chart. */
export function importPluginValues(network: Field, plugin: string, draft: Draft): void {
  const ranges = network.get("kubePodsCIDR").peek()?.split(",") ?? ["10.233.64.0/18"];
  if (plugin === "calico") importCalico(network.get("calico"), ranges, draft);
  if (plugin === "kube-ovn") importKubeOvn(network.get("kubeovn"), ranges, draft);
  // k3s brings a flannel of its own, which takes no chart values.
  if (plugin === "flannel" && draft.get("kubernetes.distribution") !== "k3s") {
    const [backend, direct] = [network.get("flannel.backendMode"), network.get("flannel.directRouting")];
    draft.copy(`${VALUES}.flannel.backend`, backend);
    draft.set(`${VALUES}.flannel.directRouting`, direct.flag(), direct);
  }
}

function importCalico(calico: Field, ranges: readonly string[], draft: Draft): void {
  const at = `${VALUES}.installation.calicoNetwork`;
  draft.set(`${at}.mtu`, calico.get("vethMTU").integer(), calico.get("vethMTU"));
  const [ipip, vxlan] = [calico.get("ipipMode"), calico.get("vxlanMode")];
  const nat = { 4: calico.get("ipv4NatOutgoing").flag(), 6: calico.get("ipv6NatOutgoing").flag() };
  if (!ipip.given && !vxlan.given && nat[4] === undefined && nat[6] === undefined) {
    draft.remark("note", ipip, "is not set, which meant IP-in-IP; kkctl uses VXLAN");
    return;
  }
  const overlay = encapsulationOf("VXLAN", vxlan.text() ?? "Never");
  const tunnel = encapsulationOf("IPIP", ipip.text() ?? "Always");
  const pools = ranges.map((cidr) => {
    const family = cidr.includes(":") ? 6 : 4;
    return {
      name: `default-ipv${family}-ippool`,
      cidr: cidr.trim(),
      encapsulation: overlay ?? (family === 4 ? tunnel : undefined) ?? "None",
      natOutgoing: (nat[family] ?? family === 4) ? "Enabled" : "Disabled",
    };
  });
  draft.set(`${at}.ipPools`, pools, calico);
  draft.set(`${at}.bgp`, overlay ? "Disabled" : "Enabled", calico);
}

export function encapsulationOf(kind: string, mode: string): string | undefined {
  if (/^(never|off)$/i.test(mode)) return undefined;
  return /^cross-?subnet$/i.test(mode) ? `${kind}CrossSubnet` : kind;
}

function importKubeOvn(settings: Field, ranges: readonly string[], draft: Draft): void {
  const stack = ranges.length > 1 ? "dual_stack" : `ipv${ranges[0]?.includes(":") ? 6 : 4}`;
  for (const [section, values] of Object.entries(KUBE_OVN)) {
    for (const [key, value] of Object.entries(values)) {
      const field = section ? firstGiven(settings.get(section).get(key), settings.get(key)) : settings.get(key);
      const isSwitch = /^(enable|check|logical|hw)/.test(key);
      draft.set(`${VALUES}.${value.replace("STACK", stack)}`, isSwitch ? field.flag() : field.text(), field);
    }
  }
}
