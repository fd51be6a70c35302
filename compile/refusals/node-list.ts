import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts, RegisteredName } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { someOf } from "../../shared/words.ts";
import { distributionOn } from "../variants.ts";

/**
 * Where the cluster's own list of nodes and the plan's disagree, as warnings. `facts` are of the plan's nodes that
 * answered. If no control plane among them could list the nodes, there is nothing to compare.
 */
export function clusterNodeProblems(plan: string, names: readonly string[], facts: readonly Facts[]): Problem[] {
  const registered = registeredNodes(facts);
  if (!registered) return [];
  const unlisted = unlistedNodes(names, facts);
  const known = new Set(registered.map(({ name }) => name));
  const missing = facts.flatMap((found): Problem[] => {
    const { kubernetes, membership } = found;
    const node = membership?.node ?? "";
    if (!kubernetes?.managed || !names.includes(node) || known.has(node)) return [];
    const [unit] = distributionOn(found).units({ roles: [kubernetes.controlPlane ? "control-plane" : "worker"] });
    const message = `${node} is in the plan ${plan} and has joined, but the cluster does not list it`;
    const remedy = `Run \`systemctl restart ${unit}\` on it, so that it registers again. Then apply the plan.`;
    return [problem({ code: "nodes-differ", message, remedy, nodes: [node], warning: true })];
  });
  if (unlisted.length === 0) return missing;
  const message = `the cluster lists ${someOf(unlisted)}, which the plan ${plan} does not have`;
  const flags = unlisted.map((name) => `--remove-node ${name}`).join(" ");
  const remedy = `If the host is gone, run \`kkctl apply PLAN ${flags}\`. If it runs, stop its kubelet first.`;
  return [problem({ code: "nodes-differ", message, remedy, nodes: unlisted, warning: true }), ...missing];
}

/** The cluster's nodes that are not among `names`. A plan need not list all of a cluster that kkctl did not make. */
export function unlistedNodes(names: readonly string[], facts: readonly Facts[]): string[] {
  const listed = new Set(names);
  const isAdopted = facts.some(({ kubernetes }) => kubernetes?.controlPlane && !kubernetes.managed);
  return (isAdopted ? [] : (registeredNodes(facts) ?? [])).map(({ name }) => name).filter((name) => !listed.has(name));
}

function registeredNodes(facts: readonly Facts[]): RegisteredName[] | undefined {
  return facts.map(({ kubernetes }) => kubernetes?.api).find((api) => api && !api.failure)?.nodes;
}
