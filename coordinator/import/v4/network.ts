import type { Draft } from "../draft.ts";
import { choosePlugin } from "../plugins.ts";
import type { Variables } from "./variables.ts";

export function importNetwork(variables: Variables, draft: Draft): void {
  choosePlugin(variables("cni.type"), draft);
  draft.copy("kubernetes.network.podCIDR", variables("cni.pod_cidr"));
  draft.copy("kubernetes.network.serviceCIDR", variables("cni.service_cidr"));
  draft.copy("kubernetes.network.cniVersion", variables("cni.cni_plugins_version"));
  const [maskV4, maskV6] = [variables("cni.ipv4_mask_size"), variables("cni.ipv6_mask_size")];
  draft.set("kubernetes.network.nodeMaskSize", maskV4.integer(), maskV4);
  draft.set("kubernetes.network.nodeMaskSizeV6", maskV6.integer(), maskV6);
}
