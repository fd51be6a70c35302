import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";

/** Calico is the default in every format. A plugin that kkctl does not have leaves the cluster with none. */
export function choosePlugin(field: Field, draft: Draft): string {
  const written = field.text()?.toLowerCase() ?? "calico";
  const plugin = written.replace(/^kubeovn$/, "kube-ovn").replace(/^other$/, "none");
  if (draft.choose("kubernetes.network.plugin", plugin, field)) return plugin;
  draft.set("kubernetes.network.plugin", "none", field);
  return "none";
}
