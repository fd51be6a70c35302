import { FLANNEL_BACKENDS } from "../../compile/addons/networks/flannel/manifest.ts";
import type { Draft } from "../draft.ts";
import type { Field } from "../field.ts";
import type { Host } from "../hosts.ts";
import { MANIFESTS } from "./image-names.ts";
import { encapsulationOf } from "./plugin-values.ts";

const VALUES = "kubernetes.network.values";
/** KubeKey ran Typha in any larger cluster. */
const MOST_NODES_WITHOUT_TYPHA = 50;

/** A filled registry has the images of the plugin's plain manifest, and not those of its chart. */
export function suitsManifest(network: Field, plugin: string, draft: Draft): boolean {
  if ((draft.installFrom ?? (draft.filled && "manifest")) !== "manifest") return false;
  const ranges = network.get("kubePodsCIDR").peek()?.split(",") ?? [""];
  const isIpv4 = (range: string): boolean => !range.includes(":");
  if (plugin === "flannel") {
    const backend = network.get("flannel.backendMode").peek() ?? "vxlan";
    const isBuiltIn = draft.get("kubernetes.distribution") === "k3s";
    return !isBuiltIn && ranges.every(isIpv4) && FLANNEL_BACKENDS.some((known) => known === backend);
  }
  if (plugin !== "calico") return false;
  const calico = network.get("calico");
  const needsChart =
    /^(false|no|off)$/i.test(calico.get("defaultIPPOOL").peek() ?? "") ||
    ["controller", "typha.nodeSelector"].some((key) => calico.get(key).given);
  return !needsChart && ranges.some(isIpv4);
}

export function importPluginManifest(network: Field, plugin: string, hosts: readonly Host[], draft: Draft): void {
  const origin = network.get("plugin");
  draft.set("kubernetes.network.installFrom", "manifest", origin);
  draft.set("kubernetes.network.version", MANIFESTS[plugin], origin);
  if (plugin === "calico") importCalico(network.get("calico"), hosts, draft);
  else {
    const direct = network.get("flannel.directRouting");
    draft.copy(`${VALUES}.backend`, network.get("flannel.backendMode"));
    draft.set(`${VALUES}.directRouting`, direct.flag(), direct);
  }
}

function importCalico(calico: Field, hosts: readonly Host[], draft: Draft): void {
  const [ipip, vxlan] = [calico.get("ipipMode"), calico.get("vxlanMode")];
  const overlay = encapsulationOf("VXLAN", vxlan.text() ?? "Never");
  const tunnel = encapsulationOf("IPIP", ipip.text() ?? "Always");
  if (overlay && tunnel && ipip.given) draft.note(ipip, "gives way to vxlanMode, as a pool has one encapsulation");
  if (ipip.given || vxlan.given)
    draft.set(`${VALUES}.encapsulation`, overlay ?? tunnel ?? "None", overlay ? vxlan : ipip);
  const [mtu, nat, natV6] = [calico.get("vethMTU"), calico.get("ipv4NatOutgoing"), calico.get("ipv6NatOutgoing")];
  draft.set(`${VALUES}.mtu`, mtu.integer(), mtu);
  draft.set(`${VALUES}.natOutgoing`, nat.flag(), nat);
  draft.set(`${VALUES}.natOutgoingV6`, natV6.flag(), natV6);
  draft.copy(`${VALUES}.autodetection`, calico.get("ipAutoDetectionMethod"));

  const replicas = calico.get("typha.replicas");
  const nodes = hosts.filter(({ roles }) => roles.has("control-plane") || roles.has("worker"));
  if (calico.get("typha.enabled").flag() || nodes.length > MOST_NODES_WITHOUT_TYPHA) {
    draft.set(`${VALUES}.typhaReplicas`, replicas.integer() ?? 1, replicas);
  } else if (replicas.given) draft.note(replicas, "has no effect, as Typha is not enabled");
}
