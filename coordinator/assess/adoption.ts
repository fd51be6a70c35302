import type { Plan } from "../../compile/core/plan.ts";
import type { Surveyed } from "../../compile/core/target.ts";
import { adoptedControlPlane, asAdopted } from "../../compile/distributions/adopted/cluster.ts";
import { isAdopted, isMarked } from "../../compile/distributions/adopted/nodes.ts";
import { adoptionProblems, type Described, type Findings } from "../../compile/distributions/adopted/problems.ts";
import { versionToCompareAt } from "../../compile/distributions/adopted/upgrade.ts";
import { NETWORK_PLUGINS } from "../../compile/variants.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { problem, problemsOn } from "../../shared/errors.ts";
import type { FoundCluster } from "../../shared/gen/kkctl/v1/adoption_pb.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { OperationContext } from "./context.ts";
import { healthiestFirst } from "./health.ts";

const TIMEOUT_MS = 90_000;

/**
 * Adapts the plan to a cluster that kkctl did not make, and reports where the two disagree. Everything is read from the
 * nodes and the cluster each time, so a new coordinator comes to the same result. For any other cluster, the plan comes
 * back unchanged.
 */
export async function adopt(
  nodes: Pick<Findings, "plan" | "found" | "omitted" | "leaving">,
  context: OperationContext,
): Promise<{ plan: Plan; problems: Problem[] }> {
  const { plan, found } = nodes;
  const controlPlane = adoptedControlPlane(plan, found);
  if (!controlPlane) return { plan, problems: plan.spec.kubernetes ? withoutControlPlane(found) : [] };

  const options = { signal: context.signal, timeoutMs: TIMEOUT_MS };
  const problems: Problem[] = [];
  const describe = async (surveyed: Surveyed): Promise<Described[]> => {
    try {
      const agent = await context.agent(plan, surveyed.node);
      const request = { names: kubernetesOf(plan).certSANs, compareManifestsAt: versionToCompareAt(surveyed) };
      const { node: description } = await agent.describeNode(request, options);
      return description ? [{ ...surveyed, description }] : [];
    } catch (caught) {
      problems.push(...problemsOn(surveyed.node.name, caught));
      return [];
    }
  };
  const adopted = (await Promise.all(found.filter(isAdopted).map(describe))).flat();

  let cluster: FoundCluster | undefined;
  const failures: Problem[] = [];
  for (const { node } of healthiestFirst(adopted).filter(({ facts }) => facts.kubernetes?.controlPlane)) {
    try {
      cluster ??= (await (await context.agent(plan, node)).describeCluster({}, options)).cluster;
    } catch (caught) {
      failures.push(...problemsOn(node.name, caught));
    }
  }
  problems.push(...(cluster ? adoptionProblems({ ...nodes, cluster, adopted }, NETWORK_PLUGINS) : failures));
  return { plan: asAdopted(plan, controlPlane, cluster), problems };
}

function withoutControlPlane(found: readonly Surveyed[]): Problem[] {
  const nodes = found.filter((surveyed) => isAdopted(surveyed) && isMarked(surveyed)).map(({ node }) => node.name);
  if (nodes.length === 0) return [];
  const message = "the node is in an adopted cluster, none of whose control planes answers";
  return [problem({ code: "cluster-not-ready", message, remedy: "Bring one back.", nodes })];
}

/** Like `adopt`, without reading the cluster's settings. That is enough for work that adds no node. */
export function planAsFound(plan: Plan, found: readonly Surveyed[]): Plan {
  const controlPlane = adoptedControlPlane(plan, found);
  return controlPlane ? asAdopted(plan, controlPlane) : plan;
}

export function isYetToAdopt(surveyed: Surveyed): boolean {
  return isAdopted(surveyed) && !isMarked(surveyed);
}
