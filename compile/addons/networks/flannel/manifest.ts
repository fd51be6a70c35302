import * as z from "zod";
import { formatCidr } from "../../../../shared/values/cidr.ts";
import { compareVersions, parseVersion } from "../../../../shared/values/version.ts";
import { ROUTED } from "../chart.ts";
import type { Container, PluginManifest } from "../manifest.ts";

export const FLANNEL_BACKENDS = ["vxlan", "host-gw", "wireguard"] as const;

const IMAGES: Partial<Record<string, string[]>> = {
  "v0.21.3": ["docker.io/flannel/flannel-cni-plugin:v1.1.2", "docker.io/flannel/flannel:v0.21.3"],
};

const values = z
  .strictObject({
    backend: z.enum(FLANNEL_BACKENDS).default("vxlan"),
    directRouting: z.boolean().default(false),
    mtu: z.int().min(576).max(65535).optional(),
  })
  .refine(({ backend, mtu }) => backend !== "host-gw" || !mtu, {
    path: ["mtu"],
    error: "host-gw takes the MTU of the node's interface",
  });

export const flannelManifest: PluginManifest = {
  namespace: "kube-flannel",
  oldestVersion: "v0.21.3",
  values,
  // Flannel reads these only as it starts, and nodes that differ in them may not reach each other.
  fixedValues: ["backend", "directRouting"],
  allowsDualStack: false,
  usesTunnel(network) {
    const { backend, directRouting } = values.parse(network.values);
    return backend === "vxlan" && !directRouting;
  },
  carrier: (network) =>
    ({ vxlan: `UDP port 8472 and ${ROUTED}`, "host-gw": ROUTED, wireguard: "UDP port 51820" })[
      values.parse(network.values).backend
    ],
  url: (tag) => `https://raw.githubusercontent.com/flannel-io/flannel/${tag}/Documentation/kube-flannel.yml`,
  images: (tag) => IMAGES[tag],

  configure(objects, tag, network, hasInternalAddresses) {
    const { backend, directRouting, mtu } = values.parse(network.values);
    for (const container of objects.containers("kube-flannel-ds")) retagStaleImage(container, tag);
    const flanneld = objects.container("kube-flannel-ds", "kube-flannel", tag);
    // Flannel would take the default route's interface.
    if (hasInternalAddresses) {
      const address = { name: "NODE_IP", valueFrom: { fieldRef: { fieldPath: "status.hostIP" } } };
      flanneld.env = [...(flanneld.env ?? []), address];
      flanneld.args = [...(flanneld.args ?? []), "--iface=$(NODE_IP)"];
    }
    // Flannel reads the ConfigMap only as it starts, and this restarts the pods.
    if (mtu) flanneld.env = [...(flanneld.env ?? []), { name: "PLANNED_MTU", value: String(mtu) }];
    objects.editData("kube-flannel-cfg", "net-conf.json", () =>
      JSON.stringify({
        Network: network.podCIDR.map(formatCidr)[0],
        Backend: { Type: backend, ...(directRouting && { DirectRouting: true }), MTU: mtu },
      }),
    );
  },
};

/**
 * Gives the Flannel image this tag. Some releases were tagged before their manifest was updated, so it names an older
 * image.
 */
function retagStaleImage(container: Container, tag: string): void {
  const [, repository, named] = /^(.*\/flannel):(v\d+\.\d+\.\d+)$/.exec(container.image) ?? [];
  if (!named) return;
  const [found, wanted] = [parseVersion(named), parseVersion(tag)];
  if (compareVersions(found, wanted) < 0 && found.minor >= wanted.minor - 1) container.image = `${repository}:${tag}`;
}
