import { posix } from "node:path";
import { formatCidr } from "../../../shared/values/cidr.ts";
import { type NetworkPlugin, splitHost, type Values, valueAt } from "./plugin.ts";

const ALWAYS = ["node", "cni", "typha", "kube-controllers"];

/** What the operator starts besides, by the value that turns it on. */
const OPTIONAL = {
  "apiServer.enabled": ["apiserver"],
  "goldmane.enabled": ["goldmane"],
  "whisker.enabled": ["whisker", "whisker-backend"],
  "installation.flexVolumePath": ["pod2daemon-flexvol"],
  "installation.kubeletVolumePluginPath": ["csi", "node-driver-registrar"],
};

const published = (component: string): string => `quay.io/calico/${component}`;

function components(own: Values): string[] {
  const isOn = (path: string): boolean => ![undefined, false, "None"].some((off) => valueAt(own, path) === off);
  return [...ALWAYS, ...Object.entries(OPTIONAL).flatMap(([path, names]) => (isOn(path) ? names : []))];
}

export const calico: NetworkPlugin = {
  repository: "https://docs.tigera.io/calico/charts",
  chart: "tigera-operator",
  namespace: "tigera-operator",
  version: "v3.31.3",
  // From here on the operator keeps its CRDs current, which Helm does not.
  oldestVersion: "v3.30.0",
  // Its CRDs are in a second chart.
  firstUnfitVersion: "v3.32.0",
  oldestKubernetes: 22,
  leftovers: ["/etc/cni/net.d/10-calico.conflist", "/etc/cni/net.d/calico-kubeconfig", "/var/lib/calico"],

  values({ kubernetes: { network }, repository }) {
    const [operatorHost, operator] = splitHost(repository("quay.io/tigera/operator"));
    const [host, node] = splitHost(repository(published("node")));
    const pools = network.podCIDR.map((range) => ({
      name: `default-ipv${range.family}-ippool`,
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

  renderedImages: ["quay.io/tigera/operator:v1.40.3"],
  startedImages: (tag, own) => components(own).map((component) => `${published(component)}:${tag}`),
  siblings: [...ALWAYS, ...Object.values(OPTIONAL).flat()].map(published),
  reserved: ["installation.registry", "installation.imagePath", "installation.imagePrefix"],
};
