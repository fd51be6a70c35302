import { create } from "@bufbuild/protobuf";
import type { FieldPath, Plan } from "../../plan/plan.ts";
import { type Distribution, managerOf } from "../../plan/schema/bundle.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { textFieldsOf } from "../../plan/secrets.ts";
import { lastOfEach } from "../../shared/collections.ts";
import { BlobSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Package } from "../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Arch } from "../../shared/values/arch.ts";
import { allocatePodSubnets } from "../cluster/pod-subnets.ts";
import type { Artifact } from "../core/artifact.ts";
import type { Surveyed } from "../core/target.ts";
import { packageLabel } from "../host/packages.ts";
import { compileNode, nodeArtifacts, stepsOf } from "../node.ts";

/** A node of which nothing is known, taken to have nothing installed. */
export function freshHost(plan: Plan, node: PlanNode, arch: Arch, osId = ""): Surveyed {
  return { plan, node, facts: create(FactsSchema, { host: { arch, osId, resolvConf: "/etc/resolv.conf" } }) };
}

/** Every published file that a node of this architecture could need. */
export function planArtifacts(plan: Plan, arch: Arch): Artifact[] {
  const all = plan.spec.nodes.flatMap((node) => nodeArtifacts(freshHost(plan, node, arch)));
  return lastOfEach(all, (artifact) => artifact.key);
}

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

/** Every package that a node with nothing installed would be given. It needs none of the plan's secrets. */
export function planPackages(written: Plan, distribution: Distribution, arch: Arch): Package[] {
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

/** The plan with a stand-in for each value that has not been read. */
function withStandIns(plan: Plan): Plan {
  const unread = textFieldsOf(plan.spec).filter(({ value }) => typeof value !== "string");
  return { ...plan, spec: unread.reduce((spec, { path }) => replaced(spec, path) as Plan["spec"], plan.spec) };
}

function replaced(parent: unknown, [key, ...rest]: FieldPath): unknown {
  if (key === undefined) return "unread";
  const child = replaced((parent as Record<string, unknown>)[key], rest);
  return Array.isArray(parent) ? parent.with(Number(key), child) : { ...(parent as object), [key]: child };
}
