import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { enterpriseLinuxOf } from "../../../shared/values/os-release.ts";
import type { Plan } from "../../plan/plan.ts";
import { notBundled } from "../bundle/index.ts";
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

/** Installs those that the node lacks, whatever package may have brought the others. */
export function programPackageSteps(target: Target, programs: readonly (keyof typeof PROGRAMS)[]): Step[] {
  const { facts } = target;
  const family = ["dnf", "yum"].includes(facts.host?.packageManager ?? "") ? "rpm" : "apt";
  return programs.flatMap((program) => {
    const nft = program === "iptables" && family === "rpm" && takesIptablesNft(target);
    const [id, name] = nft
      ? ["packages:iptables-nft", "iptables-nft"]
      : [`packages:${program}`, PROGRAMS[program][family]];
    if (facts.host?.programs[program] && !facts.owned.includes(id)) return [];
    return [step(id, { case: "packages", value: { packages: [{ name }] } })];
  });
}

/**
 * These have no package named iptables. Asked for one, dnf may take iptables-legacy, for which their kernels can lack
 * the modules. A node or a bundle that already has it under the plain name keeps to that.
 */
function takesIptablesNft(target: Target): boolean {
  const { osId: os = "", osVersion: version = "" } = target.facts.host ?? {};
  const split = (enterpriseLinuxOf({ os, version }) ?? 0) >= 9 || os === "fedora" || (os === "amzn" && version !== "2");
  const { owned } = target.facts;
  if (owned.includes("packages:iptables-nft")) return true;
  const bundled = (name: string): boolean => notBundled([{ name, version: "" }], target).length === 0;
  return split && !owned.includes("packages:iptables") && (bundled("iptables-nft") || !bundled("iptables"));
}
