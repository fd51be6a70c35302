import { distributionOf, type Plan } from "../../../compile/core/plan.ts";
import { planFor } from "../../../compile/core/pools.ts";
import { selects, setsUpKubernetes, type Target } from "../../../compile/core/target.ts";
import { modulePackageSteps, SELINUX_STEP } from "../../../compile/host/settings.ts";
import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { groupBy } from "../../../shared/collections.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import { someOf } from "../../../shared/words.ts";
import { dataFolders } from "../survey.ts";
import type { Cluster, ClusterNode, Finding } from "./check.ts";

const MIB = 1024n * 1024n;
/** kubeadm's own limits for a control plane. */
const CONTROL_PLANE = { memoryMiB: 1700n, cpus: 2 };
const WORKER_MEMORY_MIB = 512n;
const FREE_MIB = { runtime: 2048n, kubelet: 1024n, etcd: 1024n };

// On a node that has joined, most findings only warn: a running cluster must stay open to the change that mends it.

export function memory({ plan, members }: Cluster): Finding[] {
  const waiver = waiverOf(plan, "memory-low");
  return members.flatMap(({ name, controlPlane, joined, host }): Finding[] => {
    const needed = controlPlane ? CONTROL_PLANE.memoryMiB : WORKER_MEMORY_MIB;
    const found = host.memoryBytes / MIB;
    if (found >= needed) return [];
    return [
      {
        code: "memory-low",
        message: `the node has ${found} MiB of memory, and a ${roleName(controlPlane)} needs ${needed}`,
        remedy: `Give it more memory${controlPlane ? `, or ${waiver.how}` : ""}.`,
        nodes: [name],
        warning: joined || waiver.isGiven,
      },
    ];
  });
}

export function processors({ plan, members }: Cluster): Finding[] {
  const waiver = waiverOf(plan, "cpus-low");
  return members
    .filter(({ controlPlane, host }) => controlPlane && host.cpus < CONTROL_PLANE.cpus)
    .map(({ name, joined, host }) => ({
      code: "cpus-low",
      message: `the node has ${host.cpus} processor, and a control plane needs ${CONTROL_PLANE.cpus}`,
      remedy: `Give it another, or ${waiver.how}.`,
      nodes: [name],
      warning: joined || waiver.isGiven,
    }));
}

export function disk({ plan, members }: Cluster): Finding[] {
  const folders = dataFolders(plan);
  return members.flatMap(({ name, etcd, joined, host }) =>
    folders.flatMap(({ of, path, field }): Finding[] => {
      const free = host.freeBytes[path];
      if (free === undefined || free / MIB >= FREE_MIB[of] || (of === "etcd" && !etcd)) return [];
      return [
        {
          code: "disk-low",
          message: `${path} has ${free / MIB} MiB free, and ${of === "runtime" ? plan.runtime.name : of} needs ${FREE_MIB[of]}`,
          remedy: `Free some space, or ${field ? `point \`${field}\` at a larger disk` : "mount a larger disk there"}.`,
          nodes: [name],
          warning: joined,
        },
      ];
    }),
  );
}

export function selinux({ plan, members }: Cluster): Finding[] {
  if (plan.spec.selinux) return [];
  return members.flatMap(({ name, joined, host, target }): Finding[] => {
    const givenBack = target.facts.owned.includes(SELINUX_STEP);
    if (!givenBack && (joined || host.selinux !== "enforcing")) return [];
    const state = givenBack ? "goes back to the node's own mode, and enforcing" : "is enforcing, which";
    return [
      {
        code: "selinux-enforcing",
        message: `SELinux ${state} keeps containers from the host files that Kubernetes gives them`,
        remedy:
          "Put `selinux: permissive` in the plan. " +
          "If the node has a policy for Kubernetes, add selinux-enforcing to `preflight.ignore`.",
        nodes: [name],
        warning: joined,
      },
    ];
  });
}

export function cgroups({ kubernetes: { version }, members }: Cluster): Finding[] {
  if (!atLeast(version, 1, 35)) return [];
  return members
    .filter(({ host }) => host.cgroupVersion === 1)
    .filter(({ target }) => kubernetesOf(planFor(target)).kubelet.config.failCgroupV1 !== false)
    .map(({ name }) => ({
      code: "cgroup-v1",
      message: `the node uses cgroup v1, on which the kubelet of ${formatVersion(version)} does not start`,
      remedy: "Boot it with systemd.unified_cgroup_hierarchy=1 on the kernel's command line, or stay on v1.34.",
      nodes: [name],
    }));
}

/** It fails on a joined node too, since no run could get past the step that loads the module. */
export function ipvs({ plan, kubernetes, members }: Cluster): Finding[] {
  if (kubernetes.kubeProxy.config.mode !== "ipvs") return [];
  return members
    .filter(({ host, target }) => host.lacksIpvs && setsUpKubernetes(target))
    .map(({ name, host, target }) => ({
      code: "ipvs-missing",
      message: `kube-proxy's mode is ipvs, and the node's kernel ${host.kernel} has no ip_vs module that it can load`,
      remedy:
        "Set `kubeProxy.config.mode` to iptables, or install the running kernel's modules. " +
        "After a kernel upgrade, reboot first.",
      nodes: [name],
      source: plan.locate("kubernetes", "kubeProxy", "config", "mode"),
      warning: mayGetModules(target),
    }));
}

/** Whether the run installs a package of kernel modules, which comes before it loads any. */
function mayGetModules(target: Target): boolean {
  const planned = target.plan.spec.packages.filter(({ select }) => selects(select, target));
  return modulePackageSteps(target).length > 0 || planned.some(({ name }) => /^(linux|kernel)-.*modules/.test(name));
}

export function machineIds({ members }: Cluster): Finding[] {
  const identified = members.filter(({ host }) => host.machineId !== "");
  return groupBy(identified, ({ host }) => host.machineId)
    .filter((clones) => clones.length > 1)
    .map((clones) => ({
      code: "machine-id-duplicate",
      message: `${someOf(namesOf(clones))} have the same /etc/machine-id, from which link addresses are derived`,
      remedy:
        "On all but one, run `rm -f /etc/machine-id /var/lib/dbus/machine-id && systemd-machine-id-setup` and reboot.",
      nodes: namesOf(clones),
      warning: clones.every(({ joined }) => joined),
    }));
}

function namesOf(members: readonly ClusterNode[]): string[] {
  return members.map(({ name }) => name);
}

function roleName(controlPlane: boolean): string {
  return controlPlane ? "control plane" : "worker";
}

function waiverOf(plan: Plan, code: "memory-low" | "cpus-low"): { how: string; isGiven: boolean } {
  return (
    distributionOf(plan).waiver?.(code, kubernetesOf(plan)) ?? {
      how: `add ${code} to \`preflight.ignore\``,
      isGiven: false,
    }
  );
}
