import { formatCidr } from "../../../../shared/values/cidr.ts";
import { atLeast, parseVersion } from "../../../../shared/values/version.ts";
import { BRIDGE_INTERFACES, type PluginChart, rangeOf } from "../chart.ts";
import { publishedPlugin } from "../published.ts";
import { flannelManifest } from "./manifest.ts";

const chart: PluginChart = {
  repository: "https://flannel-io.github.io/flannel",
  chart: "flannel",
  namespace: "kube-flannel",
  version: "v0.27.4",
  // Earlier versions publish their images elsewhere.
  oldestVersion: "v0.26.5",
  oldestKubernetes: 22,
  tunnel: { port: 8472, settings: ["flannel.backend", "flannel.backendPort", "flannel.directRouting"] },
  takesNodeSubnets: () => true,
  // Its pods read these only when they start, and nodes that differ in them cannot talk.
  fixedValues: {
    "flannel.backend": "vxlan",
    "flannel.backendPort": 8472,
    "flannel.vni": 1,
    "flannel.directRouting": false,
  },

  values({ kubernetes: { network }, controlPlaneAddresses: [anchor], hasInternalAddresses, repository }) {
    const [ipv4, ipv6] = [rangeOf(network.podCIDR, 4), rangeOf(network.podCIDR, 6)];
    const image = { repository: repository("ghcr.io/flannel-io/flannel-cni-plugin") };
    const isRenamed = atLeast(parseVersion(network.version ?? chart.version), 0, 28, 3);
    // Flannel would take the default route's interface, and the chart cannot tell a pod its node's address.
    // So one control plane takes the interface with its own, and each other node the one that leads there.
    const args = ["--ip-masq", "--kube-subnet-mgr", `--iface=${anchor}`, `--iface-can-reach=${anchor}`];
    return {
      podCidr: ipv4 ? formatCidr(ipv4) : "",
      podCidrv6: ipv6 ? formatCidr(ipv6) : "",
      flannel: {
        image: { repository: repository("ghcr.io/flannel-io/flannel") },
        ...(isRenamed ? { flannel_cni: { image } } : { image_cni: image }),
        ...(hasInternalAddresses && { args }),
      },
    };
  },

  renderedImages: {
    "v0.27.4": ["ghcr.io/flannel-io/flannel:v0.27.4", "ghcr.io/flannel-io/flannel-cni-plugin:v1.8.0-flannel1"],
  },
  manifest: flannelManifest,
};

export const flannel = publishedPlugin(chart, {
  cniType: "flannel",
  interfaces: [...BRIDGE_INTERFACES, "flannel*"],
  leftovers: {
    paths: ["/etc/cni/net.d/10-flannel.conflist", "/run/flannel"],
    links: ["cni0", "flannel.1", "flannel-v6.1", "flannel-wg", "flannel-wg-v6"],
    chainPrefixes: ["FLANNEL-"],
    // The routes of host-gw and of direct routing do not go with a link of Flannel's.
    hasSubnetRoutes: true,
    cniNetworks: ["cbr0"],
  },
});
