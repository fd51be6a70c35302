import { CRI, isSupportedContainerd } from "../../../shared/containerd/names.ts";
import { type KeyPath, leavesOf, valueAt } from "../../../shared/containerd/tables.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast } from "../../../shared/values/version.ts";
import type { FieldPath, Plan } from "../../plan/plan.ts";

type Finding = readonly [path: FieldPath, message: string, remedy: string];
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

/** Mistakes under `containerd` that no single field shows. */
export function checkContainerd(plan: Plan): Problem[] {
  return [...checkSource(plan), ...checkConfig(plan)].map(([path, message, remedy]) =>
    problem({ code: "plan-invalid", message, remedy, source: plan.locate("containerd", ...path) }),
  );
}

function* checkSource({ spec: { containerd, kubernetes } }: Plan): Iterable<Finding> {
  if (!containerd) return;
  const { version, sandboxImage } = containerd;
  const source = containerd.source ?? (containerd.package ? "package" : "upstream");
  for (const [field, owner] of [
    ["version", "upstream"],
    ["runcVersion", "upstream"],
    ["package", "package"],
  ] as const) {
    if (!containerd[field] || source === owner) continue;
    yield [[field], `${field} has no meaning with source: ${source}`, `Remove it, or set source: ${owner}.`];
  }
  if (version && !isSupportedContainerd(version)) {
    yield [["version"], "containerd before 1.6 is not supported", "Use 1.6 or later."];
  }
  if (version && kubernetes && atLeast(version, 2, 0) && !atLeast(kubernetes.version, 1, 23)) {
    yield [["version"], "containerd 2 lacks the interface that Kubernetes 1.22 speaks", "Use containerd 1.7."];
  }
  if (sandboxImage && kubernetes) {
    yield [["sandboxImage"], "a cluster's sandbox image is kubeadm's pause image", "Use `kubernetes.pause.imageTag`."];
  }
}

function* checkConfig({ spec: { containerd, kubernetes } }: Plan): Iterable<Finding> {
  const config = containerd?.config ?? {};
  for (const [path, remedy] of [...RESERVED, ...(kubernetes ? RESERVED_IN_CLUSTER : [])]) {
    if (valueAt(config, path) === undefined) continue;
    yield [["config", ...path], `${path.at(-1)} cannot be set in containerd.config`, remedy];
  }
  const systemd = kubernetes?.kubelet.config.cgroupDriver !== "cgroupfs";
  for (const { path, value } of leavesOf(config)) {
    if (value === null || (Array.isArray(value) && value.includes(null))) {
      yield [
        ["config", ...path],
        `${path.at(-1)} has no value, which TOML cannot express`,
        "Give it one, or remove it.",
      ];
    }
    if (kubernetes && path.at(-1) === "SystemdCgroup" && value !== systemd) {
      const remedy = "Remove it: it follows `kubernetes.kubelet.config.cgroupDriver`.";
      yield [["config", ...path], "containerd and the kubelet would use different cgroup drivers", remedy];
    }
  }
}
