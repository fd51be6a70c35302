import type { Plan } from "../../compile/core/plan.ts";
import { changesKubernetesVersion, type Surveyed } from "../../compile/core/target.ts";
import type { NodeWork } from "../../compile/graph/work.ts";
import type { FieldPath } from "../../plan/mistakes.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { etcdPlacement, runsEtcd } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { OperationContext } from "./context.ts";
import type { Fleet } from "./fleet.ts";

const LIST_TIMEOUT_MS = 15_000;

type Loss = readonly [message: string, remedy: string, field: FieldPath];

/** Warns of failures that the cluster can survive now, and could not after this run. */
export async function lostSafety(
  fleet: Fleet,
  works: readonly NodeWork[],
  context: OperationContext,
): Promise<Problem[]> {
  const { plan } = fleet;
  const before = context.stored?.settled;
  if (!plan.spec.kubernetes) return [];
  const losses = [
    ...lostSpares(fleet),
    ...(await lostSnapshots(fleet, context)),
    ...(before?.spec.kubernetes ? stoppedTimers(before, plan) : []),
    ...unsavedUpgrade(plan, works),
  ];
  return losses.map(([message, remedy, field]) =>
    problem({ code: "safety-lost", message, remedy, source: plan.locate(...field), warning: true }),
  );
}

function lostSpares({ plan, leaving, dead }: Fleet): Loss[] {
  const going = [...leaving, ...dead];
  const members = plan.spec.nodes.filter((node) => runsEtcd(plan, node)).length;
  const controlPlanes = plan.spec.nodes.filter(isControlPlane).length;
  const countBefore = (is: (from: Plan, node: Surveyed["node"]) => boolean): number =>
    Math.max(
      0,
      ...going
        .filter((one) => is(one.plan, one.node))
        .map(({ plan: from }) => from.spec.nodes.filter((node) => is(from, node)).length),
    );
  const [membersBefore, controlPlanesBefore] = [countBefore(runsEtcd), countBefore((_, node) => isControlPlane(node))];
  const spares = (count: number): number => Math.max(0, Math.floor((count - 1) / 2));
  const losses: Loss[] = [];
  if (members > 0 && spares(members) < spares(membersBefore)) {
    const then = spares(members) === 0 ? "if any one fails" : `if ${spares(members) + 1} fail`;
    const message = `etcd goes from ${membersBefore} members to ${members}, and will then lose its quorum ${then}`;
    losses.push([
      message,
      `Keep ${spares(membersBefore) * 2 + 1} members, by adding a node in the same plan.`,
      ["nodes"],
    ]);
  }
  if (controlPlanes === 1 && controlPlanesBefore > 1) {
    const message = `the cluster goes from ${controlPlanesBefore} control planes to 1, and has no API while that is down`;
    losses.push([message, "Keep a second control plane, by adding one in the same plan.", ["nodes"]]);
  }
  return losses;
}

/** Warns if no node that stays has a snapshot of etcd. Snapshots on a node that does not answer do not count. */
async function lostSnapshots({ found, leaving, dead }: Fleet, context: OperationContext): Promise<Loss[]> {
  const isMember = ({ plan, node }: Pick<Surveyed, "plan" | "node">): boolean =>
    plan.spec.kubernetes !== undefined && runsEtcd(plan, node);
  if (![...leaving, ...dead].some(isMember)) return [];
  const holdersAmong = async (nodes: readonly Surveyed[]): Promise<string[]> => {
    const lists = nodes.filter(isMember).map(async ({ plan, node }) => {
      const request = { folder: kubernetesOf(plan).etcd.backup.folder };
      const options = { signal: context.signal, timeoutMs: LIST_TIMEOUT_MS };
      const { snapshots } = await (await context.agent(plan, node)).listSnapshotFiles(request, options);
      return snapshots.length > 0 ? [node.name] : [];
    });
    return (await Promise.allSettled(lists)).flatMap((list) => (list.status === "fulfilled" ? list.value : []));
  };
  const [staying, going] = await Promise.all([holdersAmong(found), holdersAmong(leaving)]);
  if (staying.length > 0 || (going.length === 0 && !dead.some(isMember))) return [];
  const message =
    going.length > 0
      ? `the only snapshots of etcd leave with ${going.join(", ")}`
      : "no node that stays has a snapshot of etcd";
  return [[message, "Run `kkctl etcd backup --out etcd.db` first.", ["nodes"]]];
}

function stoppedTimers(before: Plan, plan: Plan): Loss[] {
  const [was, is] = [kubernetesOf(before), kubernetesOf(plan)];
  const losses: Loss[] = [];
  if (was.etcd.backup.enabled && !is.etcd.backup.enabled) {
    const field = ["kubernetes", "etcd", "backup", "enabled"];
    losses.push(["etcd will no longer be saved by a timer", "Save it yourself, with `kkctl etcd backup`.", field]);
  }
  if (was.certificates.autoRenew && !is.certificates.autoRenew) {
    const remedy = "Run `kkctl certs renew` before they expire.";
    losses.push(["certificates will no longer be renewed", remedy, ["kubernetes", "certificates", "autoRenew"]]);
  }
  return losses;
}

function unsavedUpgrade(plan: Plan, works: readonly NodeWork[]): Loss[] {
  const upgrades = works.some(({ target }) => isControlPlane(target.node) && changesKubernetesVersion(target));
  if (!upgrades || etcdPlacement(plan) !== "external") return [];
  const remedy = "Save one with the tools of whoever runs it.";
  return [["no snapshot is taken before the upgrade, as etcd is external", remedy, ["kubernetes", "version"]]];
}
