import { posix } from "node:path";
import type { KubernetesSpec } from "../../../../plan/schema/kubernetes.ts";
import { formatCidr } from "../../../../shared/values/cidr.ts";
import { atLeast, parseVersion } from "../../../../shared/values/version.ts";
import { isFromManifest, type PluginChart, splitHost, type Values, valueAtDotted } from "../chart.ts";
import { publishedPlugin } from "../published.ts";
import { calicoManifest, manifestUsesBgp } from "./manifest.ts";

const CSI_PATH = "installation.kubeletVolumePluginPath";
/** The operator's image tag for each version of Calico. */
const OPERATORS = {
  "v3.25.2": "v1.29.6",
  "v3.26.5": "v1.30.11",
  "v3.28.5": "v1.34.13",
  "v3.29.7": "v1.36.16",
  "v3.30.5": "v1.38.9",
  "v3.31.3": "v1.40.3",
};

const ALWAYS = ["node", "cni", "typha", "kube-controllers"];

/** Further components that the operator starts, by the chart value that turns each on. */
const OPTIONAL = {
  "apiServer.enabled": ["apiserver"],
  "goldmane.enabled": ["goldmane"],
  "whisker.enabled": ["whisker", "whisker-backend"],
  "installation.flexVolumePath": ["pod2daemon-flexvol"],
  kubeletVolumePluginPath: ["csi", "node-driver-registrar"],
  [CSI_PATH]: ["csi", "node-driver-registrar"],
};

const published = (component: string): string => `quay.io/calico/${component}`;

const chart: PluginChart = {
  repository: "https://docs.tigera.io/calico/charts",
  chart: "tigera-operator",
  namespace: "tigera-operator",
  version: "v3.31.3",
  oldestVersion: "v3.25.2",
  upgradesCrdsFrom: "v3.30.0",
  // Its CRDs are in a second chart.
  firstUnfitVersion: "v3.32.0",
  oldestKubernetes: 22,
  tunnel: { port: 4789, settings: ["installation.calicoNetwork", "installation.cni", "defaultFelixConfiguration"] },

  values({ kubernetes: { network }, repository }) {
    const [operatorHost, operator] = splitHost(repository("quay.io/tigera/operator"));
    const [host, node] = splitHost(repository(published("node")));
    const reaches = (minor: number): boolean => atLeast(parseVersion(network.version ?? chart.version), 3, minor);
    const pools = network.podCIDR.map((range) => ({
      ...(reaches(28) && { name: `default-ipv${range.family}-ippool` }),
      cidr: formatCidr(range),
      encapsulation: "VXLAN",
      natOutgoing: "Enabled",
    }));
    const detection = network.podCIDR.map(({ family }) => [
      `nodeAddressAutodetectionV${family}`,
      { kubernetes: "NodeInternalIP" },
    ]);
    return {
      tigeraOperator: { registry: operatorHost, image: operator },
      // Charts before v3.31 put this over the installation's own.
      ...(!reaches(31) && { kubeletVolumePluginPath: valueAtDotted(network.values, CSI_PATH) ?? "None" }),
      installation: {
        registry: `${host}/`,
        imagePath: posix.dirname(node),
        flexVolumePath: "None",
        kubeletVolumePluginPath: "None",
        calicoNetwork: { bgp: "Disabled", ipPools: pools, ...Object.fromEntries(detection) },
      },
      apiServer: { enabled: false },
      goldmane: { enabled: false },
      whisker: { enabled: false },
    };
  },

  renderedImages: Object.fromEntries(
    Object.entries(OPERATORS).map(([version, tag]) => [version, [`quay.io/tigera/operator:${tag}`]]),
  ),
  startedImages: (tag, own) => components(own).map((component) => `${published(component)}:${tag}`),
  siblings: [...ALWAYS, ...Object.values(OPTIONAL).flat()].map(published),
  reserved: ["installation.registry", "installation.imagePath", "installation.imagePrefix"],
  manifest: calicoManifest,
};

export const calico = publishedPlugin(chart, {
  cniType: "calico",
  interfaces: ["cali*", "*.cali", "*.calico", "tunl0"],
  leftovers: {
    paths: ["/etc/cni/net.d/10-calico.conflist", "/etc/cni/net.d/calico-kubeconfig", "/var/lib/calico", "/run/calico"],
    // Its CNI plugin needs the API server to take a pod's link away, and at a reset that may be gone already.
    links: ["vxlan.calico", "vxlan-v6.calico", "cali???????????"],
    sharedLinks: ["tunl0"],
    ruleMarks: ['--comment "cali:'],
    chainPrefixes: ["cali-"],
    // The first is Felix's. Unless Calico runs BIRD, the routes of that are the administrator's.
    routeProtocols: (kubernetes) => ["80", ...(usesBgp(kubernetes) ? ["bird"] : [])],
    setPrefixes: ["cali4", "cali6"],
    cniNetworks: ["k8s-pod-network"],
  },
});

function usesBgp(kubernetes: KubernetesSpec): boolean {
  const { network } = kubernetes;
  if (isFromManifest(kubernetes)) return manifestUsesBgp(network);
  return valueAtDotted(network.values, "installation.calicoNetwork.bgp") === "Enabled";
}

function components(own: Values): string[] {
  const isOn = (path: string): boolean => ![undefined, false, "None"].some((off) => valueAtDotted(own, path) === off);
  return [...ALWAYS, ...Object.entries(OPTIONAL).flatMap(([path, names]) => (isOn(path) ? names : []))];
}
