import { cniBinDir } from "../../../compile/cluster/prerequisites.ts";
import { hasJoined, selects, type Target } from "../../../compile/core/target.ts";
import { usesForeignHarbor } from "../../../compile/registry/own-registry.ts";
import { inCluster, pullsImages } from "../../../plan/model/nodes.ts";
import { OWN_REGISTRY } from "../../../shared/own-registry.ts";
import { archOf } from "../../../shared/values/arch.ts";
import type { Finding } from "./check.ts";

/** The checks that concern any node, in a cluster or not. */
export function checkHost(target: Target): Finding[] {
  return [
    ...architecture(target),
    ...packageManager(target),
    ...appArmor(target),
    ...programFolders(target),
    ...foreignHarbor(target),
  ];
}

function foreignHarbor(target: Target): Finding[] {
  if (!usesForeignHarbor(target)) return [];
  return [
    {
      code: "harbor-foreign",
      message:
        "the node has a Harbor that kkctl did not install, so the plan sets neither its release, data folder, password, certificate nor address",
      remedy: "Change those in that Harbor, and then in the plan.",
      nodes: [target.node.name],
      source: target.plan.locate("ownRegistry", "type"),
      warning: true,
    },
  ];
}

function appArmor(target: Target): Finding[] {
  const { plan, node, facts } = target;
  if (!facts.host?.lacksApparmorParser || !pullsImages(plan, node)) return [];
  if (plan.spec.packages.some(({ name, select }) => name === "apparmor" && selects(select, target))) return [];
  const fatal = plan.runtime.needsAppArmorParser(target);
  const effect = fatal
    ? "this containerd starts no container"
    : "containers run with no profile, and pods that ask for one fail";
  return [
    {
      code: "apparmor-parser-missing",
      message: `the node has AppArmor on and lacks /sbin/apparmor_parser, so ${effect}`,
      remedy: "Add apparmor to `packages`. A containerd that already runs notices it when it next starts.",
      nodes: [node.name],
      warning: !fatal || hasJoined(target),
    },
  ];
}

function programFolders(target: Target): Finding[] {
  const { plan, node, facts } = target;
  const clustered = inCluster(plan, node);
  const uses: Partial<Record<string, string | false>> = {
    "/usr/local/bin": clustered && "the cluster's programs",
    "/opt/cni/bin":
      clustered &&
      plan.network.setUpBy !== "distribution" &&
      cniBinDir(target) === "/opt/cni/bin" &&
      "the network plugins",
    [OWN_REGISTRY.programFolder]: node.roles.includes("registry") && "the registry",
  };
  return (facts.host?.noexecFolders ?? []).flatMap((folder): Finding[] => {
    if (!uses[folder]) return [];
    const mount = `mkdir -p ${folder} && mount --bind ${folder} ${folder} && mount -o remount,bind,exec ${folder}`;
    return [
      {
        code: "folder-noexec",
        message: `${uses[folder]} must run from ${folder}, which is on a file system that is mounted noexec`,
        remedy: `Run \`${mount}\` on the node, and add \`${folder} ${folder} none bind,exec\` to /etc/fstab.`,
        nodes: [node.name],
        warning: hasJoined(target),
      },
    ];
  });
}

function architecture({ plan, node, facts }: Target): Finding[] {
  const found = facts.host?.arch ?? "";
  if (node.arch && node.arch !== archOf(found)) {
    return [
      {
        code: "arch-mismatch",
        message: `the plan says ${node.arch}, but the node is ${found}`,
        remedy: "Correct the node's `arch`, or leave it out to have it detected.",
        nodes: [node.name],
        source: plan.locate("nodes", plan.spec.nodes.indexOf(node), "arch"),
      },
    ];
  }
  if (archOf(found) || !inCluster(plan, node)) return [];
  return [
    {
      code: "arch-unsupported",
      message: `the node is ${found}, and kkctl installs Kubernetes on amd64 and arm64 only`,
      remedy: "Take away the node's roles, or use another machine.",
      nodes: [node.name],
    },
  ];
}

function packageManager(target: Target): Finding[] {
  const { plan, node, facts } = target;
  // A confined agent refuses packages itself, and with the true reason.
  if (facts.host?.packageManager || facts.confined) return [];
  const { packages } = plan.spec;
  const planned = packages.filter(({ select }) => selects(select, target)).map(({ name }) => name);
  planned.push(...plan.runtime.packages(plan.spec));
  if (planned.length === 0) return [];
  return [
    {
      code: "no-package-manager",
      message: `the node has none of apt, dnf and yum to install ${planned.join(", ")} with`,
      remedy: "Install them by other means, and leave the node out of them with `select`.",
      nodes: [node.name],
    },
  ];
}
