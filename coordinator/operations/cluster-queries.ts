import { kubernetesOf } from "../../plan/model/cluster.ts";
import { runsEtcd } from "../../plan/model/etcd.ts";
import { KkError, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Snapshot } from "../../shared/gen/kkctl/v1/etcd_pb.ts";
import { type OperationContext, storedPlan } from "../assess/context.ts";
import { refuseExternal } from "./maintenance.ts";

/** Lists the snapshots of etcd on the nodes, newest first. A node that does not answer gives a warning. */
export async function listSnapshots(
  context: OperationContext,
): Promise<{ snapshots: Snapshot[]; problems: Problem[] }> {
  const { plan } = storedPlan(context);
  refuseExternal(plan);
  const { folder } = kubernetesOf(plan).etcd.backup;
  const [snapshots, problems]: [Snapshot[], Problem[]] = [[], []];
  await Promise.all(
    plan.spec.nodes
      .filter((node) => runsEtcd(plan, node))
      .map(async (node) => {
        try {
          const agent = await context.agent(plan, node);
          const listed = await agent.listSnapshotFiles({ folder }, { signal: context.signal, timeoutMs: 15_000 });
          snapshots.push(...listed.snapshots.map((snapshot) => ({ ...snapshot, node: node.name })));
        } catch (caught) {
          problems.push(...problemsOn(node.name, caught).map((found) => ({ ...found, warning: true })));
        }
      }),
  );
  return { snapshots: snapshots.sort((a, b) => Number(b.takenUnixMs - a.takenUnixMs)), problems };
}

export async function* readSnapshot(
  wanted: { node: string; name: string },
  context: OperationContext,
): AsyncIterable<{ data: Uint8Array }> {
  const { plan } = storedPlan(context);
  const node = plan.spec.nodes.find(({ name }) => name === wanted.node);
  if (!node)
    throw new KkError({
      code: "not-found",
      message: `no node is named ${wanted.node}`,
      remedy: "See `kkctl etcd list`.",
    });
  const request = { folder: kubernetesOf(plan).etcd.backup.folder, name: wanted.name };
  const agent = await context.agent(plan, node);
  for await (const { data } of agent.readSnapshotFile(request, { signal: context.signal })) yield { data };
}
