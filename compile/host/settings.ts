import { kubernetesOf } from "../../plan/model/cluster.ts";
import { inCluster } from "../../plan/model/nodes.ts";
import { PLAN_BLOCK } from "../../plan/schema/host-settings.ts";
import { memoised } from "../../shared/collections.ts";
import { KkError } from "../../shared/errors.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { Plan } from "../core/plan.ts";
import { blockStep, fileStep, step } from "../core/steps.ts";
import { blobOf, selects, setsUpKubernetes, type Target } from "../core/target.ts";
import { zoneSteps } from "./time.ts";

export const SELINUX_STEP = "selinux:permissive";

/** A kernel such as 6.12.0-55.12.1.el10_0.aarch64+64k. Those from elsewhere, such as el10uek, do not match. */
const EL10_KERNEL = /^(?<version>.+\.el1\d(?:_\d+)?(?:\.\d+)*)\.(?:x86_64(?:_v\d)?|aarch64)(?:\+(?<flavour>[\w-]+))?$/;

/** The plan's settings for the operating system. They come before its files and services, which may rely on them. */
export function systemSteps(target: Target): Step[] {
  return [...selinuxSteps(target), ...packageSteps(target), ...zoneSteps(target), ...kernelSteps(target)];
}

/** The steps of a plan's files whose content is in the plan, by their place in it. Its nodes all share them. */
const inlineFiles = new WeakMap<Plan, Map<number, Step>>();

export function fileSteps(target: Target): Step[] {
  const { plan } = target;
  const shared = memoised(inlineFiles, plan, () => new Map<number, Step>());
  return plan.spec.files.flatMap((file, index) => {
    if (!selects(file.select, target)) return [];
    const compile = (): Step => {
      const options = { ...file, source: plan.locate("files", index) };
      if (file.block) return blockStep(file.path, PLAN_BLOCK, file.content ?? "", options);
      return fileStep(file.path, file.content ?? blobOf(target, `files/${index}`), options);
    };
    return [file.content === undefined ? compile() : memoised(shared, index, compile)];
  });
}

export function serviceSteps(target: Target): Step[] {
  const { plan } = target;
  return plan.spec.services.flatMap(({ name: unit, enabled, running, select }, index) => {
    if (!selects(select, target)) return [];
    const source = plan.locate("services", index);
    return [step(`service:${unit}`, { case: "service", value: { unit, enabled, running } }, { source })];
  });
}

/**
 * Steps that install the running kernel's extra modules. From RHEL 10, br_netfilter and all that iptables needs are in
 * a package that cloud images lack. Without a version, dnf would install it for the newest kernel, and not for the
 * running one.
 */
export function modulePackageSteps({ facts }: Target): Step[] {
  const { version, flavour } = EL10_KERNEL.exec(facts.host?.kernel ?? "")?.groups ?? {};
  if (!version || facts.host?.packageManager !== "dnf") return [];
  const name = flavour ? `kernel-${flavour}-modules-extra` : "kernel-modules-extra";
  return [step("packages:kernel-modules-extra", { case: "packages", value: { packages: [{ name, version }] } })];
}

/**
 * Makes SELinux permissive. A node without SELinux gets no step, so one plan serves a mixed fleet and its older agents.
 */
function selinuxSteps({ plan, facts }: Target): Step[] {
  const applies = facts.host?.selinux !== "disabled" || facts.owned.includes(SELINUX_STEP);
  if (!plan.spec.selinux || !applies) return [];
  return [step(SELINUX_STEP, { case: "selinuxPermissive", value: {} }, { source: plan.locate("selinux") })];
}

function packageSteps(target: Target): Step[] {
  const { plan } = target;
  const packages = plan.spec.packages
    .filter(({ select }) => selects(select, target))
    .map(({ name, version }) => ({ name, version }));
  if (packages.length === 0) return [];
  return [step("packages:plan", { case: "packages", value: { packages } }, { source: plan.locate("packages") })];
}

/**
 * Loads modules and sets sysctls. Modules come first, since some sysctls exist only once theirs is loaded. The plan's
 * values win.
 */
function kernelSteps(target: Target): Step[] {
  const { plan, node } = target;
  const setsUpPods = setsUpKubernetes(target);
  const needs = setsUpPods ? kernelNeeds(plan) : { modules: [], sysctls: {} };
  const forwarding = "net.ipv4.ip_forward";
  if (inCluster(plan, node) && plan.spec.sysctls[forwarding] === "0") {
    throw new KkError({
      code: "plan-invalid",
      message: `with ${forwarding} off, no pod of ${node.name} could be reached`,
      remedy: "Take it out of sysctls.",
      source: plan.locate("sysctls", forwarding),
    });
  }
  const modules = [...new Set([...needs.modules, ...plan.spec.kernelModules])];
  return [
    ...(setsUpPods ? modulePackageSteps(target) : []),
    ...modules.map((name) => step(`module:${name}`, { case: "kernelModule", value: { name } })),
    ...Object.entries({ ...needs.sysctls, ...plan.spec.sysctls }).map(([key, value]) => {
      const source = key in plan.spec.sysctls ? plan.locate("sysctls", key) : undefined;
      return step(`sysctl:${key}`, { case: "sysctl", value: { key, value } }, { source });
    }),
  ];
}

function kernelNeeds(plan: Plan): { modules: string[]; sysctls: Record<string, string> } {
  const { network, kubeProxy } = kubernetesOf(plan);
  const ipv6 = network.podCIDR.some(({ family }) => family === 6);
  const ipvs = kubeProxy.config.mode === "ipvs" ? ["ip_vs", "ip_vs_rr", "ip_vs_wrr", "ip_vs_sh", "nf_conntrack"] : [];
  return {
    modules: ["overlay", "br_netfilter", ...ipvs],
    sysctls: {
      "net.ipv4.ip_forward": "1",
      "net.bridge.bridge-nf-call-iptables": "1",
      ...(ipv6 ? { "net.ipv6.conf.all.forwarding": "1", "net.bridge.bridge-nf-call-ip6tables": "1" } : {}),
    },
  };
}
