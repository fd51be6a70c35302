import { kubernetesOf } from "../../plan/model/cluster.ts";
import type { Plan } from "../../plan/plan.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { step } from "../core/steps.ts";
import type { Target } from "../core/target.ts";
import { hasOwnFlannel } from "../distributions/k3s/unit.ts";
import { programPackageSteps } from "../host/packages.ts";

/** As in 6.12.0-55.12.1.el10_0.aarch64+64k. Kernels from elsewhere, such as el10uek or el10.elrepo, do not match. */
const EL10_KERNEL = /^(?<version>.+\.el1\d(?:_\d+)?(?:\.\d+)*)\.(?:x86_64(?:_v\d)?|aarch64)(?:\+(?<flavour>[\w-]+))?$/;

export function kernelNeeds(plan: Plan): { modules: string[]; sysctls: Record<string, string> } {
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

/**
 * From RHEL 10, br_netfilter and all that iptables needs are in a package that cloud images lack. Without a version,
 * dnf would install it for the newest kernel, and not for the running one.
 */
export function modulePackageSteps({ facts }: Target): Step[] {
  const { version, flavour } = EL10_KERNEL.exec(facts.host?.kernel ?? "")?.groups ?? {};
  if (!version || facts.host?.packageManager !== "dnf") return [];
  const name = flavour ? `kernel-${flavour}-modules-extra` : "kernel-modules-extra";
  return [step("packages:kernel-modules-extra", { case: "packages", value: { packages: [{ name, version }] } })];
}

export function prerequisiteSteps(target: Target): Step[] {
  const keepsSwap = kubernetesOf(target.plan).kubelet.config.failSwapOn === false;
  const swap = keepsSwap ? [] : [step("swap", { case: "swapOff", value: {} })];
  // k3s brings these programs, but only for its own use.
  if (hasOwnFlannel(target.plan.spec)) return swap;
  return [...programPackageSteps(target, ["conntrack", "iptables", "ip"]), ...swap];
}
