import { formatCidr } from "../../../shared/values/cidr.ts";
import { flannelManifest } from "./flannel-manifest.ts";
import { type NetworkPlugin, rangeOf } from "./plugin.ts";

export const flannel: NetworkPlugin = {
  repository: "https://flannel-io.github.io/flannel",
  chart: "flannel",
  namespace: "kube-flannel",
  version: "v0.27.4",
  // Earlier ones publish their images elsewhere.
  oldestVersion: "v0.26.5",
  oldestKubernetes: 22,
  leftovers: ["/etc/cni/net.d/10-flannel.conflist", "/run/flannel"],

  values({ kubernetes: { network }, repository }) {
    const [ipv4, ipv6] = [rangeOf(network.podCIDR, 4), rangeOf(network.podCIDR, 6)];
    return {
      podCidr: ipv4 ? formatCidr(ipv4) : "",
      podCidrv6: ipv6 ? formatCidr(ipv6) : "",
      flannel: {
        image: { repository: repository("ghcr.io/flannel-io/flannel") },
        image_cni: { repository: repository("ghcr.io/flannel-io/flannel-cni-plugin") },
      },
    };
  },

  renderedImages: {
    "v0.27.4": ["ghcr.io/flannel-io/flannel:v0.27.4", "ghcr.io/flannel-io/flannel-cni-plugin:v1.8.0-flannel1"],
  },
  manifest: flannelManifest,
};
