import { type PluginChart, rangeOf, type Values, valueAtDotted } from "../chart.ts";
import { publishedPlugin } from "../published.ts";

/** Envoy's image tag for each version of Cilium. Envoy has pods of its own from 1.16. */
const ENVOYS = {
  "v1.14.19": undefined,
  "v1.15.3": undefined,
  "v1.15.19": undefined,
  "v1.16.18": "v1.34.12-1765374555-6a93b0bbba8d6dc75b651cbafeedb062b2997716",
  "v1.17.11": "v1.34.12-1765374555-6a93b0bbba8d6dc75b651cbafeedb062b2997716",
  "v1.18.7": "v1.35.9-1770554954-8ce3bb4eca04188f4a0a1bfbd0a06a40f90883de",
  "v1.19.1": "v1.35.9-1770979049-232ed4a26881e4ab4f766f251f258ed424fff663",
};

const chart: PluginChart = {
  repository: "https://helm.cilium.io",
  chart: "cilium",
  namespace: "kube-system",
  version: "1.19.1",
  oldestVersion: "1.14.19",
  oldestKubernetes: 22,
  tunnel: {
    port: 8472,
    settings: ["routingMode", "tunnel", "tunnelProtocol", "tunnelPort", "encryption", "extraConfig"],
  },
  takesNodeSubnets: (own) => (valueAtDotted(own, "ipam.mode") ?? "kubernetes") === "kubernetes",

  values({ kubernetes: { network, domain }, nodeCount, repository }) {
    // A bundle may hold only some of an image's platforms, under another digest.
    const image = (name: string): Values => ({
      image: { repository: repository(`quay.io/cilium/${name}`), useDigest: false },
    });
    // The chart adds `-generic` itself. A name that lacks it is given by the renaming of what is installed.
    const operator = /^(.*)-generic$/.exec(repository("quay.io/cilium/operator-generic"))?.[1];
    const hasIpv4 = rangeOf(network.podCIDR, 4) !== undefined;
    return {
      ...image("cilium"),
      envoy: image("cilium-envoy"),
      certgen: image("certgen"),
      operator: { image: { repository: operator, useDigest: false }, replicas: nodeCount > 1 ? 2 : 1 },
      hubble: {
        peerService: { clusterDomain: domain },
        relay: image("hubble-relay"),
        ui: { backend: image("hubble-ui-backend"), frontend: image("hubble-ui") },
      },
      // Each node's subnet then comes from podCIDR and nodeMaskSize, through the controller manager.
      ipam: { mode: "kubernetes" },
      ipv4: { enabled: hasIpv4 },
      ipv6: { enabled: rangeOf(network.podCIDR, 6) !== undefined },
      // Cilium would set Multus's CNI file aside.
      ...(network.multus?.enabled && { cni: { exclusive: false } }),
      ...(hasIpv4 ? {} : { underlayProtocol: "ipv6" }),
    };
  },

  renderedImages: Object.fromEntries(
    Object.entries(ENVOYS).map(([tag, envoy]) => [
      tag,
      [`cilium:${tag}`, ...(envoy ? [`cilium-envoy:${envoy}`] : []), `operator-generic:${tag}`].map(
        (image) => `quay.io/cilium/${image}`,
      ),
    ]),
  ),
};

export const cilium = publishedPlugin(chart, {
  cniType: "cilium-cni",
  interfaces: ["cilium_*", "lxc_health", "lxc????????????"],
  leftovers: {
    paths: ["/etc/cni/net.d/05-cilium.conflist"],
    links: ["cilium_host", "cilium_vxlan"],
    chainPrefixes: ["CILIUM_"],
    cniNetworks: ["cilium"],
  },
});
