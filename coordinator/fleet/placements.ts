import { create } from "@bufbuild/protobuf";
import { type Placement, PlacementSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Plan, PlanNode } from "../plan/index.ts";
import type { NodeAddress } from "./connection-failed.ts";

export function addressOf(plan: Plan, { name, address, agentPort }: PlanNode): NodeAddress {
  return { name, host: address, port: agentPort ?? plan.spec.agent.port };
}

/** The plan's nodes as they are stored, with no target yet. */
export function placementsOf(plan: Plan, podSubnets: ReadonlyMap<string, readonly string[]>): Placement[] {
  return plan.spec.nodes.map((node) => {
    const { name, roles, labels } = node;
    return create(PlacementSchema, {
      ...addressOf(plan, node),
      roles,
      labels,
      podSubnets: [...(podSubnets.get(name) ?? [])],
    });
  });
}
