import { importArchitectures, importVersion } from "../cluster-settings.ts";
import type { Draft } from "../draft.ts";
import type { Field } from "../field.ts";
import type { Surroundings } from "../surroundings.ts";
import { importAuths } from "./registry.ts";

/** What an offline artifact holds. Beside a `Cluster`, it adds to what that says. */
export function importManifest(document: Field, { listFolder }: Surroundings, draft: Draft): void {
  const spec = document.get("spec");
  for (const distribution of spec.get("kubernetesDistributions").items()) {
    const version = distribution.get("version");
    const chosen = draft.get("kubernetes.version");
    if (chosen === undefined && version.given) {
      importVersion(version.text() ?? "", version, distribution.get("type"), draft);
      draft.set("kubernetes.network.plugin", "none", version);
    } else {
      draft.note(distribution, `is left out; a bundle holds the plan's one version, ${chosen ?? "which is not set"}`);
    }
  }
  const components = spec.get("components");
  const cni = components.get("cni.version");
  if (draft.get("kubernetes") !== undefined) draft.copy("kubernetes.network.cniVersion", cni);
  else if (cni.given) draft.note(cni, "is left out, as there is no Kubernetes version");
  for (const runtime of components.get("containerRuntimes").items()) {
    if (runtime.get("type").text() === "containerd") draft.copy("containerd.version", runtime.get("version"));
    else draft.note(runtime, "is left out; kkctl runs containerd");
  }
  importArchitectures(spec.get("arches"), draft);
  draft.listImages(spec.get("images"));
  importAuths(spec.get("registry.auths"), listFolder, draft);
}
