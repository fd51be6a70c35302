import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import type { Plan } from "../../plan/plan.ts";
import { hasOwnFlannel } from "../k3s/scope.ts";
import { step } from "../steps.ts";
import type { Target } from "../target.ts";
import { kubernetesOf } from "./spec.ts";

/** Programs that a cluster's node needs, with the package that has each under apt and under dnf. */
const PROGRAMS = {
  conntrack: { apt: "conntrack", rpm: "conntrack-tools" },
  iptables: { apt: "iptables", rpm: "iptables" },
  ip: { apt: "iproute2", rpm: "iproute" },
  openssl: { apt: "openssl", rpm: "openssl" },
  curl: { apt: "curl", rpm: "curl" },
} as const;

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

export function prerequisiteSteps(target: Target): Step[] {
  const keepsSwap = kubernetesOf(target.plan).kubelet.config.failSwapOn === false;
  const swap = keepsSwap ? [] : [step("swap", { case: "swapOff", value: {} })];
  // k3s brings these programs, but only for its own use.
  if (hasOwnFlannel(target.plan.spec)) return swap;
  return [...programPackageSteps(target, ["conntrack", "iptables", "ip"]), ...swap];
}

/** Installs those that the node lacks, whatever package may have brought the others. */
export function programPackageSteps({ facts }: Target, programs: readonly (keyof typeof PROGRAMS)[]): Step[] {
  const family = ["dnf", "yum"].includes(facts.host?.packageManager ?? "") ? "rpm" : "apt";
  return programs
    .filter((program) => !facts.host?.programs[program] || facts.owned.includes(`packages:${program}`))
    .map((program) =>
      step(`packages:${program}`, { case: "packages", value: { packages: [{ name: PROGRAMS[program][family] }] } }),
    );
}
