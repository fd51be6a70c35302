import type { PackageSet } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { Package } from "../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { enterpriseLinuxOf, matchesOs } from "../../shared/values/os-release.ts";
import { step } from "../core/steps.ts";
import { archOfNode, type Target } from "../core/target.ts";

/** Programs that a cluster's node needs, with the package that has each under apt and under dnf. */
const PROGRAMS = {
  conntrack: { apt: "conntrack", rpm: "conntrack-tools" },
  iptables: { apt: "iptables", rpm: "iptables" },
  ip: { apt: "iproute2", rpm: "iproute" },
  openssl: { apt: "openssl", rpm: "openssl" },
  curl: { apt: "curl", rpm: "curl" },
  "mount.nfs": { apt: "nfs-common", rpm: "nfs-utils" },
} as const;

/** Steps that install those of the programs that the node lacks, whatever package may have brought the others. */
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

/** Gives a step that installs packages the bundles' repository, if that has them all. */
export function withBundledPackages(planned: Step, target: Target): Step {
  const { kind } = planned;
  if (kind.case !== "packages" || notBundled(kind.value.packages, target).length > 0) return planned;
  return { ...planned, kind: { ...kind, value: { ...kind.value, repository: packageSetOf(target)?.files ?? [] } } };
}

export function notBundled(packages: readonly Pick<Package, "name" | "version">[], target: Target): string[] {
  const bundled = packageSetOf(target)?.packages ?? [];
  return packages.map(packageLabel).filter((label) => !bundled.includes(label));
}

export function packageLabel({ name, version }: Pick<Package, "name" | "version">): string {
  return version ? `${name}=${version}` : name;
}

/**
 * Whether to ask for iptables-nft by name. Newer RPM systems have no package named iptables, and dnf may then take
 * iptables-legacy, for which their kernels can lack the modules. A node or a bundle that already has it under the plain
 * name keeps to that.
 */
function takesIptablesNft(target: Target): boolean {
  const { osId: os = "", osVersion: version = "" } = target.facts.host ?? {};
  const split = (enterpriseLinuxOf({ os, version }) ?? 0) >= 9 || os === "fedora" || (os === "amzn" && version !== "2");
  const { owned } = target.facts;
  if (owned.includes("packages:iptables-nft")) return true;
  const bundled = (name: string): boolean => notBundled([{ name, version: "" }], target).length === 0;
  return split && !owned.includes("packages:iptables") && (bundled("iptables-nft") || !bundled("iptables"));
}

/** The bundled packages for the node's system. The set for 9.4 is preferred to the one for 9. */
function packageSetOf(target: Target): PackageSet | undefined {
  const { osId = "", osVersion = "", packageManager } = target.facts.host ?? {};
  return target.resolved.bundle?.packageSets
    .filter(({ manager }) => (manager === "apt") === (packageManager === "apt"))
    .filter((set) => set.arch === archOfNode(target) && matchesOs({ os: osId, version: osVersion }, set))
    .sort((a, b) => b.version.length - a.version.length)[0];
}
