import type { Surveyed } from "../../compile/core/target.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";

/** Why the node's API server or its member of etcd cannot serve, if its agent says that one cannot. */
export function whyNotServing({ facts: { kubernetes } }: Pick<Surveyed, "facts">): string | undefined {
  if (kubernetes?.etcd?.failure) return `its member of etcd cannot serve: ${kubernetes.etcd.failure}`;
  return kubernetes?.api?.failure ? `its API server cannot serve: ${kubernetes.api.failure}` : undefined;
}

/** Sorts nodes: those that serve, then those whose agents are too old to tell, then the rest. The sort is stable. */
export function healthiestFirst<Node extends Pick<Surveyed, "facts">>(nodes: readonly Node[]): Node[] {
  const rank = (node: Node): number => {
    const { api, etcd } = node.facts.kubernetes ?? {};
    return whyNotServing(node) ? 2 : api || etcd ? 0 : 1;
  };
  return nodes.toSorted((a, b) => rank(a) - rank(b));
}

export function notServingWarnings(found: readonly Surveyed[]): Problem[] {
  return found.flatMap((surveyed) => {
    const message = whyNotServing(surveyed);
    if (!message) return [];
    const remedy =
      "See its log on the node, in /var/log/pods or the journal, and check that ports 2379 and 2380 are open.";
    return problem({ code: "cluster-not-ready", message, remedy, nodes: [surveyed.node.name], warning: true });
  });
}
