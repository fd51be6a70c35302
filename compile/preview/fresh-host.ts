import { create } from "@bufbuild/protobuf";
import { withStandIns } from "../../plan/edit.ts";
import { pullsImages } from "../../plan/model/nodes.ts";
import { managerOf, type OsDistribution } from "../../plan/schema/bundle.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { lastOfEach } from "../../shared/collections.ts";
import { BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Package } from "../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Arch } from "../../shared/values/arch.ts";
import { allocatePodSubnets } from "../cluster/pod-subnets.ts";
import type { Artifact } from "../core/artifact.ts";
import type { Plan } from "../core/plan.ts";
import type { Surveyed } from "../core/target.ts";
import { packageLabel } from "../host/packages.ts";
import { compileNode, nodeArtifacts, stepsOf } from "../node.ts";

const RED_HAT = ["rhel", "centos", "fedora"];
/** ID_LIKE, which `select.os` also matches, by ID or by ID and major version. openEuler and Kylin's server have none. */
const FAMILIES: Partial<Record<string, string[]>> = {
  ubuntu: ["debian"],
  rocky: RED_HAT,
  almalinux: RED_HAT,
  centos: RED_HAT,
  rhel: ["fedora"],
  "rhel 10": ["centos", "fedora"],
  ol: ["fedora"],
  amzn: ["fedora"],
  "amzn 2": RED_HAT,
};

/** A node of which nothing is known, taken to have nothing installed. */
export function freshHost(plan: Plan, node: PlanNode, arch: Arch, osId = ""): Surveyed {
  return { plan, node, facts: create(FactsSchema, { host: { arch, osId, resolvConf: "/etc/resolv.conf" } }) };
}

/** Every published file that a node of this architecture could need. */
export function planArtifacts(plan: Plan, arch: Arch): Artifact[] {
  const all = plan.spec.nodes.flatMap((node) => nodeArtifacts(freshHost(plan, node, arch)));
  return lastOfEach(all, (artifact) => artifact.key);
}

/** Every package that a node with nothing installed would be given. It needs none of the plan's secrets. */
export function planPackages(written: Plan, distribution: OsDistribution, arch: Arch): Package[] {
  const plan = withStandIns(written);
  const keys = [
    ...planArtifacts(plan, arch).map(({ key }) => key),
    ...plan.spec.files.map((_, index) => `files/${index}`),
  ];
  const resolved = {
    addresses: new Map<string, string>(),
    podSubnets: allocatePodSubnets(plan, new Map()),
    blobs: new Map(keys.map((key) => [key, create(BlobSchema)])),
  };
  const os = distribution.os.toLowerCase();
  const system = {
    osVersion: distribution.version,
    osLike: FAMILIES[`${os} ${Number.parseInt(distribution.version, 10)}`] ?? FAMILIES[os] ?? [],
    packageManager: managerOf(distribution),
  };
  const packages = plan.spec.nodes.flatMap((node) => {
    const surveyed = freshHost(plan, node, arch, distribution.os);
    Object.assign(surveyed.facts.host ?? {}, system);
    return stepsOf(compileNode({ ...surveyed, resolved })).flatMap(({ kind }) =>
      kind.case === "packages" ? kind.value.packages : [],
    );
  });
  return lastOfEach(packages, packageLabel);
}

/** The releases of the runtime that a node may be keeping, out of those that `versionsIn` finds for a publisher. */
export async function keptReleases(
  plan: Plan,
  arch: Arch,
  versionsIn: (path: string) => Promise<string[]>,
): Promise<Artifact[]> {
  if (!plan.spec.nodes.some((node) => pullsImages(plan, node))) return [];
  const lists = plan.runtime
    .openPublishers(plan.spec)
    .map(async ({ path, artifact }) => (await versionsIn(path)).map((version) => artifact(version, arch)));
  return (await Promise.all(lists)).flat();
}
