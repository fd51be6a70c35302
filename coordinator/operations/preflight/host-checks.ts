import { archOf } from "../../../shared/values/arch.ts";
import { inCluster, selects, type Target } from "../../compile/target.ts";
import type { Finding } from "./check.ts";

/** The checks that concern any node, in a cluster or not. */
export function checkHost(target: Target): Finding[] {
  return [...architecture(target), ...packageManager(target)];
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
  const { packages, containerd } = plan.spec;
  const planned = packages.filter(({ select }) => selects(select, target)).map(({ name }) => name);
  if (containerd?.source === "package") planned.push(containerd.package ?? "containerd");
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
