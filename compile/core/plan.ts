import { hasNoCluster } from "../../plan/model/cluster.ts";
import type { ValidPlan } from "../../plan/plan.ts";
import type { Spec } from "../../plan/schema/document.ts";
import type { BuiltInAddon, NetworkPlugin } from "./addon.ts";
import type { Distribution } from "./distribution.ts";
import type { ContainerRuntime, RuntimeMove } from "./runtime.ts";

/** A plan's `spec` with the variants that it chooses. Code asks these, and never which ones they are. */
export interface BoundSpec {
  readonly spec: Spec;
  /** The distribution, unless the plan manages hosts only. */
  readonly distribution?: Distribution;
  readonly runtime: ContainerRuntime;
  /** The ways from the runtimes that the plan does not choose to the one that it does. */
  readonly moves: readonly RuntimeMove[];
  readonly network: NetworkPlugin;
  /** The built-in add-ons that the plan turns on, in the order of their installation. The network plugin is first. */
  readonly builtInAddons: readonly BuiltInAddon[];
}

/** A plan that is ready to compile. */
export interface Plan extends ValidPlan, BoundSpec {}

/** The plan's distribution. It refuses a plan that has no cluster. */
export function distributionOf(plan: Plan): Distribution {
  if (plan.distribution) return plan.distribution;
  throw hasNoCluster(plan);
}
