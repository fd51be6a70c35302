import type { Report } from "../../../plan/mistakes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import { CRI, isSupportedContainerd } from "../../../shared/containerd/names.ts";
import { type KeyPath, leavesOf, valueAt } from "../../../shared/containerd/tables.ts";
import { atLeast } from "../../../shared/values/version.ts";

type Reserved = readonly (readonly [path: KeyPath, remedy: string])[];

const RESERVED: Reserved = [
  [["version"], "Leave it out: kkctl translates the settings to the node's version."],
  [["plugins", "cri"], `Use version 2's name for the plugin, "${CRI}".`],
  [["plugins", CRI, "registry", "mirrors"], "Use `mirrors`."],
  [["plugins", CRI, "registry", "configs"], "Use `registries`."],
  [["plugins", CRI, "registry", "auths"], "Use `registries`."],
  [["plugins", CRI, "registry", "config_path"], "Leave it out: it is always /etc/containerd/certs.d."],
];

const RESERVED_IN_CLUSTER: Reserved = [
  [["plugins", CRI, "sandbox_image"], "Use `images.registry` and `kubernetes.pause.imageTag`."],
];

export function containerdSourceFits({ containerd, kubernetes }: Spec, report: Report): void {
  if (!containerd) return;
  const { version, sandboxImage } = containerd;
  const source = containerd.source ?? (containerd.package ? "package" : "upstream");
  for (const [field, owner] of [
    ["version", "upstream"],
    ["runcVersion", "upstream"],
    ["package", "package"],
  ] as const) {
    if (!containerd[field] || source === owner) continue;
    report(
      ["containerd", field],
      `${field} has no meaning with source: ${source}`,
      `Remove it, or set source: ${owner}.`,
    );
  }
  if (version && !isSupportedContainerd(version)) {
    report(["containerd", "version"], "containerd before 1.6 is not supported", "Use 1.6 or later.");
  }
  if (version && kubernetes && atLeast(version, 2, 0) && !atLeast(kubernetes.version, 1, 23)) {
    report(
      ["containerd", "version"],
      "containerd 2 lacks the interface that Kubernetes 1.22 speaks",
      "Use containerd 1.7.",
    );
  }
  if (sandboxImage && kubernetes) {
    report(
      ["containerd", "sandboxImage"],
      "a cluster's sandbox image is kubeadm's pause image",
      "Use `kubernetes.pause.imageTag`.",
    );
  }
}

export function containerdConfigFits({ containerd, kubernetes }: Spec, report: Report): void {
  const config = containerd?.config ?? {};
  for (const [path, remedy] of [...RESERVED, ...(kubernetes ? RESERVED_IN_CLUSTER : [])]) {
    if (valueAt(config, path) === undefined) continue;
    report(["containerd", "config", ...path], `${path.at(-1)} cannot be set in containerd.config`, remedy);
  }
  const systemd = kubernetes?.kubelet.config.cgroupDriver !== "cgroupfs";
  for (const { path, value } of leavesOf(config)) {
    if (value === null || (Array.isArray(value) && value.includes(null))) {
      report(
        ["containerd", "config", ...path],
        `${path.at(-1)} has no value, which TOML cannot express`,
        "Give it one, or remove it.",
      );
    }
    if (kubernetes && path.at(-1) === "SystemdCgroup" && value !== systemd) {
      const remedy = "Remove it: it follows `kubernetes.kubelet.config.cgroupDriver`.";
      report(
        ["containerd", "config", ...path],
        "containerd and the kubelet would use different cgroup drivers",
        remedy,
      );
    }
  }
}
