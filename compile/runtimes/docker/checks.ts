import type { Report } from "../../../plan/mistakes.ts";
import { registryNode } from "../../../plan/model/nodes.ts";
import { setsAny } from "../../../plan/model/pools.ts";
import { entryFor, isPlain, mirrorKey, registryEntries } from "../../../plan/model/registries.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import { leavesOf, stringsAt } from "../../../shared/containerd/tables.ts";
import { atLeast } from "../../../shared/values/version.ts";
import { dockerSourceOf } from "../../docker/install.ts";

const OR_CONTAINERD = "or use `runtime: containerd`.";

/** The keys of daemon.json that other fields decide. */
const RESERVED = {
  "registry-mirrors": "Use `mirrors`.",
  "insecure-registries": "Use `plainHTTP` or `skipVerify` under `registries`.",
  "data-root": "Use `docker.dataDir`.",
  graph: "Use `docker.dataDir`.",
};

export function dockerSectionFits(spec: Spec, report: Report): void {
  const { docker, runtime, kubernetes } = spec;
  if (!docker) return;
  // A node of role registry may run Docker for its registry.
  if (runtime !== "docker" && setsAny(docker) && !registryNode(spec))
    report(["docker"], "no node runs Docker", "Set `runtime: docker`, or remove the section.");
  const source = dockerSourceOf(spec);
  for (const [field, owner] of [
    ["version", "upstream"],
    ["package", "package"],
  ] as const) {
    if (!docker[field] || source === owner) continue;
    report(["docker", field], `${field} has no meaning with source: ${source}`, `Remove it, or set source: ${owner}.`);
  }
  if (docker.criDockerdVersion && !(runtime === "docker" && kubernetes && atLeast(kubernetes.version, 1, 24)))
    report(["docker", "criDockerdVersion"], "only Kubernetes 1.24 and later on Docker has cri-dockerd", "Remove it.");
  for (const [key, remedy] of Object.entries(RESERVED))
    if (key in docker.config) report(["docker", "config", key], `${key} cannot be set in docker.config`, remedy);
  for (const { path, value } of leavesOf(docker.config))
    if (value === null)
      report(["docker", "config", ...path], `${path.at(-1)} has no value`, "Give it one, or remove it.");
  const driver = `native.cgroupdriver=${cgroupDriverOf(spec)}`;
  if (
    kubernetes &&
    runtime === "docker" &&
    stringsAt(docker.config, ["exec-opts"]).some((option) => option !== driver)
  ) {
    const remedy = "Remove it: it follows `kubernetes.kubelet.config.cgroupDriver`.";
    report(["docker", "config", "exec-opts"], "Docker and the kubelet would use different cgroup drivers", remedy);
  }
}

export function cgroupDriverOf({ kubernetes }: Spec): string {
  return kubernetes?.kubelet.config.cgroupDriver === "cgroupfs" ? "cgroupfs" : "systemd";
}

export function dockerIsAlone({ runtime, kubernetes, containerd, pools }: Spec, report: Report): void {
  if (runtime !== "docker") return;
  if (kubernetes && kubernetes.distribution !== "kubeadm")
    report(["runtime"], `${kubernetes.distribution} brings its own containerd`, "Remove it, or use kubeadm.");
  const sections = [
    { path: [], containerd },
    ...pools.map((pool, at) => ({ path: ["pools", at], containerd: pool.containerd })),
  ];
  for (const { path } of sections.filter((section) => setsAny(section.containerd)))
    report([...path, "containerd"], "these settings have no effect with `runtime: docker`", "Remove them.");
}

/** Refuses each registry setting that Docker has no way to say. */
export function dockerCanPull(spec: Spec, report: Report): void {
  if (spec.runtime !== "docker") return;
  if (spec.offline) {
    const remedy = `Remove it: with \`images.registry\` or a bundle, no image of the plan's comes from outside. Use a firewall for the rest, ${OR_CONTAINERD}`;
    report(["offline"], "Docker cannot be kept from asking an image's own registry", remedy);
  }
  const entries = registryEntries(spec);
  for (const [key, mirrors] of Object.entries(spec.mirrors)) {
    if (mirrorKey(key) !== "docker.io") {
      const remedy = `Have the images named after that host with \`images.registry\`, ${OR_CONTAINERD}`;
      if (mirrors.length > 0) report(["mirrors", key], "Docker has mirrors only for docker.io", remedy);
      continue;
    }
    for (const [at, mirror] of mirrors.entries()) {
      const { username, identityToken } = entryFor(entries, mirror)?.settings ?? {};
      const lack = mirror.path
        ? "under a path"
        : (username ?? identityToken) !== undefined && "with a login of its own";
      if (lack)
        report(["mirrors", key, at], `Docker cannot use a mirror ${lack}`, `Use \`images.registry\`, ${OR_CONTAINERD}`);
    }
  }
  for (const entry of entries) {
    const { key, host, settings } = entry;
    const refuse = (field: string, message: string, remedy: string): void =>
      report(["registries", key, field], message, `${remedy}, ${OR_CONTAINERD}`);
    if (settings.skipVerify && settings.clientCert !== undefined)
      refuse(
        "skipVerify",
        "Docker shows no client certificate to a registry that it does not check",
        "Give `ca` instead",
      );
    if (settings.identityToken !== undefined && spec.kubernetes)
      refuse("identityToken", "the kubelet passes no identity token to Docker", "Give a username and a password");
    if (host.host !== "docker.io") continue;
    const fields = { ...settings, plainHTTP: isPlain(entry) };
    for (const field of (["plainHTTP", "skipVerify", "ca", "clientCert"] as const).filter((name) => fields[name]))
      refuse(field, `Docker takes no ${field} for docker.io`, "Give that host a name of its own, as a mirror");
  }
}
