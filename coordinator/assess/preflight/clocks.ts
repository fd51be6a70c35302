import type { Target } from "../../../compile/core/target.ts";
import { TIME_SYNC_STEP } from "../../../compile/host/time.ts";
import { setsClockOf } from "../../../plan/model/time.ts";
import type { Cluster, Finding } from "./check.ts";

const MOST_SKEW_MS = 30_000;

/** Compares with the coordinator's the clocks of a cluster's nodes, and any clock that other nodes are to follow. */
export function clocks(targets: readonly Target[], cluster: Cluster | undefined, nowMs: number): Finding[] {
  const members = new Map(cluster?.members.map((member) => [member.name, member]));
  const certificatesDue = cluster?.members.some(({ joined }) => !joined);
  const gainsFollowers = targets.some(({ facts }) => !facts.owned.includes(TIME_SYNC_STEP));
  return targets.flatMap(({ plan: { spec }, node, facts }): Finding[] => {
    const skewMs = Number(facts.host?.clockUnixMs) - nowMs;
    if (!(Math.abs(skewMs) > MOST_SKEW_MS)) return [];
    const how = `${Math.round(Math.abs(skewMs) / 1000)} s ${skewMs < 0 ? "behind" : "ahead of"}`;
    const message = `the node's clock is ${how} the coordinator's`;
    const found = { code: "clock-skew", message, nodes: [node.name] } as const satisfies Partial<Finding>;
    const member = members.get(node.name);
    if (setsClockOf(spec, node)) {
      const remedy = "The plan's time servers set it. If this stays, their clock or the coordinator's is wrong.";
      return member ? [{ ...found, remedy, warning: true }] : [];
    }
    if (spec.time?.servers.length) {
      const remedy = "Set the clock on whichever of the two is wrong, or add an outside server to `time.servers`.";
      return [{ ...found, message: `${message}, and the other nodes follow it`, remedy, warning: !gainsFollowers }];
    }
    const remedy = "Name a time server in `time.servers`, or set the clock on whichever of the two is wrong.";
    return member ? [{ ...found, remedy, warning: member.joined && !(member.controlPlane && certificatesDue) }] : [];
  });
}
