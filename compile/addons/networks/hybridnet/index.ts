import type { Cidr } from "../../../../shared/values/cidr.ts";
import { type PluginChart, splitHost } from "../chart.ts";
import { publishedPlugin } from "../published.ts";

const IMAGE = "docker.io/hybridnetdev/hybridnet";
const MOST_REPLICAS = 3;
const HOST_LINKS = "hybr???????????";

const chart: PluginChart = {
  repository: "https://alibaba.github.io/hybridnet",
  chart: "hybridnet",
  namespace: "kube-system",
  version: "0.6.8",
  oldestVersion: "0.6.6",
  oldestKubernetes: 22,
  tunnel: { port: 8472, settings: ["defaultNetworkType"] },

  values({ kubernetes: { network }, nodeCount, controlPlaneAddresses, roleLabelValue, repository }) {
    const [registryURL, image] = splitHost(repository(IMAGE));
    // Each of these pods takes a port of its node, and the chart's own selector is a label that Kubernetes 1.24 dropped.
    const onControlPlanes = {
      replicas: Math.min(controlPlaneAddresses.length, MOST_REPLICAS),
      nodeSelector: { "node-role.kubernetes.io/control-plane": roleLabelValue },
    };
    return {
      images: { registryURL, hybridnet: { image } },
      // The chart has its first network only in a release's first revision, so a retry or an upgrade would delete it.
      init: null,
      defaultIPFamily: familyOf(network.podCIDR),
      manager: onControlPlanes,
      webhook: onControlPlanes,
      typha: { replicas: Math.min(nodeCount, MOST_REPLICAS), nodeSelector: { "kubernetes.io/os": "linux" } },
    };
  },

  renderedImages: { "v0.6.6": [`${IMAGE}:v0.8.6`], "v0.6.8": [`${IMAGE}:v0.8.8`] },
};

export const hybridnet = publishedPlugin(chart, {
  cniType: "hybridnet",
  interfaces: [HOST_LINKS, "*.vxlan*"],
  leftovers: {
    paths: ["/etc/cni/net.d/06-hybridnet.conflist"],
    links: [HOST_LINKS],
    // Calico's Felix enforces its network policies.
    chainPrefixes: ["HYBRIDNET-", "cali-"],
    setPrefixes: ["HYBR-", "cali"],
    cniNetworks: ["hybridnet"],
  },
});

function familyOf(ranges: readonly Cidr[]): string {
  return ranges.length > 1 ? "DualStack" : `IPv${ranges[0]?.family}`;
}
