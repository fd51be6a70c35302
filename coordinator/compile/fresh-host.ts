import { create } from "@bufbuild/protobuf";
import { lastOfEach } from "../../shared/collections.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Arch } from "../../shared/values/arch.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import type { Artifact } from "./artifact.ts";
import { nodeArtifacts } from "./program.ts";
import type { Surveyed } from "./target.ts";

/** A node of which nothing is known, taken to have nothing installed. */
export function freshHost(plan: Plan, node: PlanNode, arch: Arch, osId = ""): Surveyed {
  return { plan, node, facts: create(FactsSchema, { host: { arch, osId, resolvConf: "/etc/resolv.conf" } }) };
}

/** Every published file that a node of this architecture could need. */
export function planArtifacts(plan: Plan, arch: Arch): Artifact[] {
  const all = plan.spec.nodes.flatMap((node) => nodeArtifacts(freshHost(plan, node, arch)));
  return lastOfEach(all, (artifact) => artifact.key);
}
