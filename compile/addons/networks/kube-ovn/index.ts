import { posix } from "node:path";
import { formatCidr, nthAddress } from "../../../../shared/values/cidr.ts";
import type { PluginChart } from "../chart.ts";
import { publishedPlugin } from "../published.ts";

const IMAGE = "docker.io/kubeovn/kube-ovn";
const GATEWAY_IMAGE = "docker.io/kubeovn/vpc-nat-gateway";
const SET_PREFIXES = ["ovn40", "ovn60"];

const chart: PluginChart = {
  repository: "https://kubeovn.github.io/kube-ovn",
  chart: "kube-ovn",
  namespace: "kube-system",
  version: "v1.15.0",
  oldestVersion: "v1.13.0",
  oldestKubernetes: 29,
  tunnel: { port: 6081, settings: ["networking.NETWORK_TYPE", "networking.TUNNEL_TYPE", "networking.IFACE"] },

  values({ kubernetes: { network, kubelet }, controlPlaneAddresses, roleLabelValue, repository }) {
    const { podCIDR, serviceCIDR } = network;
    const stack = podCIDR.length > 1 ? "dual_stack" : `ipv${podCIDR[0]?.family}`;
    return {
      global: { registry: { address: posix.dirname(repository(IMAGE)) } },
      // Its databases run on the control planes.
      MASTER_NODES: controlPlaneAddresses.join(","),
      MASTER_NODES_LABEL: `node-role.kubernetes.io/control-plane${roleLabelValue && `=${roleLabelValue}`}`,
      networking: { NET_STACK: stack },
      [stack]: {
        POD_CIDR: podCIDR.map(formatCidr).join(","),
        POD_GATEWAY: podCIDR.map((range) => nthAddress(range, 1)).join(","),
        SVC_CIDR: serviceCIDR.map(formatCidr).join(","),
      },
      kubelet_conf: { KUBELET_DIR: kubelet.dataDir },
    };
  },

  renderedImages: Object.fromEntries(["v1.13.0", "v1.13.15", "v1.15.0"].map((tag) => [tag, [`${IMAGE}:${tag}`]])),
  spareImages: (tag) => [`${GATEWAY_IMAGE}:${tag}`],
  siblings: [IMAGE, GATEWAY_IMAGE],
};

export const kubeOvn = publishedPlugin(chart, {
  cniType: "kube-ovn",
  interfaces: ["ovn0", "ovs-system", "br-int", "mirror0", "genev_sys_*", "vxlan_sys_*", "????????????_h"],
  leftovers: {
    paths: ["/etc/cni/net.d/01-kube-ovn.conflist", "/etc/origin/ovn", "/etc/origin/openvswitch"],
    links: ["genev_sys_6081", "????????????_h"],
    lastingLinks: ["ovn0"],
    chainPrefixes: ["OVN-"],
    ruleMarks: [
      ...SET_PREFIXES.map((prefix) => `--match-set ${prefix}`),
      '--comment "ovn-subnet-gateway,',
      ...[6081, 4789].map((port) => `OUTPUT -p udp -m udp --dport ${port} -j MARK --set-xmark 0x0/0xffffffff`),
    ],
    setPrefixes: SET_PREFIXES,
    cniNetworks: ["kube-ovn"],
  },
});
