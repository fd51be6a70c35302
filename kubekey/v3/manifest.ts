import { importArchitectures, importVersion } from "../cluster-settings.ts";
import { importDistribution } from "../distributions.ts";
import type { Draft, Surroundings } from "../draft.ts";
import type { Field } from "../field.ts";
import { importAuths } from "./registry.ts";

/** Imports a `Manifest`, which lists what an offline artifact holds. Beside a `Cluster`, it adds to what that says. */
export function importManifest(document: Field, surroundings: Surroundings, draft: Draft): void {
  const spec = document.get("spec");
  const isAlone = draft.get("kubernetes") === undefined;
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
  importEtcdRelease(components.get("etcd.version"), isAlone, draft);
  for (const runtime of components.get("containerRuntimes").items()) {
    if (runtime.get("type").text() === "containerd") draft.copy("containerd.version", runtime.get("version"));
    else draft.note(runtime, "is left out; kkctl runs containerd");
  }
  importArchitectures(spec.get("arches"), draft);
  draft.listImages(spec.get("images"));
  importAuths(spec.get("registry.auths"), surroundings.listFolder, draft);
  for (const system of spec.get("operatingSystems").items()) {
    const [os, version] = [system.get("id").text(), system.get("version").text()];
    const hasIso = ["localPath", "url"].some((key) => system.get(`repository.iso.${key}`).given);
    if (hasIso && os && version) importDistribution(os.toLowerCase(), version, system, surroundings, draft);
    else if (hasIso) draft.differs(system, "gives a bundle no OS packages, as it lacks an id or a version");
    else draft.note(system, "names no ISO, so it gave no OS packages; bundle.distributions adds them");
  }
}

/** Imports etcd's release. An artifact with etcd's release served a cluster that runs it under systemd. */
function importEtcdRelease(release: Field, isAlone: boolean, draft: Draft): void {
  const isKubeadm = draft.get("kubernetes") !== undefined && draft.get("kubernetes.distribution") !== "k3s";
  if (isAlone && isKubeadm && release.given) draft.set("kubernetes.etcd.systemd", true, release);
  if (draft.get("kubernetes.etcd.systemd")) draft.copy("kubernetes.etcd.version", release);
}
