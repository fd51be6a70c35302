import { PLUGINS } from "../compile/networks/index.ts";
import { minorOf } from "./cluster-settings.ts";
import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";

/** Calico is the default in every format. A plugin that kkctl does not have leaves the cluster with none. */
export function choosePlugin(field: Field, draft: Draft): string {
  const written = field.text()?.toLowerCase() ?? "calico";
  const plugin = written.replace(/^kubeovn$/, "kube-ovn").replace(/^other$/, "none");
  if (!draft.choose("kubernetes.network.plugin", plugin, field)) {
    draft.set("kubernetes.network.plugin", "none", field);
    return "none";
  }
  const chart = PLUGINS[plugin];
  if (chart && minorOf(draft) < chart.oldestKubernetes) {
    draft.set("kubernetes.network.version", chart.oldestVersion, field);
    draft.note(
      field,
      `gets ${chart.oldestVersion}, the oldest that kkctl installs; check that it suits this Kubernetes`,
    );
  }
  return plugin;
}
