import { apiServerPort, balancerOf } from "../../compile/cluster/endpoint.ts";
import { yamlDocuments } from "../../compile/core/encoding.ts";
import { distributionOf, type Plan } from "../../compile/core/plan.ts";
import { endpointOf, kubernetesOf } from "../../plan/model/cluster.ts";
import { runsEtcd } from "../../plan/model/etcd.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { KkError, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Snapshot } from "../../shared/gen/kkctl/v1/etcd_pb.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { type OperationContext, storedPlan } from "../assess/context.ts";
import { healthiestFirst } from "../assess/health.ts";
import { survey } from "../assess/survey.ts";
import { refuseExternal } from "./maintenance.ts";

/** The administrator's kubeconfig, from the first control plane that serves, or else that answers. */
export async function fetchKubeconfig(context: OperationContext): Promise<string> {
  const { plan } = storedPlan(context);
  const path = distributionOf(plan).adminKubeconfig;
  const { found, unreachable } = await survey(plan, plan.spec.nodes.filter(isControlPlane), context);
  const problems: Problem[] = unreachable.flatMap((absent) => absent.problems);
  for (const { node } of healthiestFirst(found)) {
    try {
      const agent = await context.agent(plan, node);
      const access = await agent.getClusterAccess({ kubeconfig: path }, { signal: context.signal, timeoutMs: 10_000 });
      const encoded = (pem: string): string => Buffer.from(pem).toString("base64");
      const { name } = plan;
      const user = {
        "client-certificate-data": encoded(access.certificatePem),
        "client-key-data": encoded(access.keyPem),
      };
      return yamlDocuments({
        apiVersion: "v1",
        kind: "Config",
        clusters: [
          { name, cluster: { ...serverFor(plan, node), "certificate-authority-data": encoded(access.caPem) } },
        ],
        users: [{ name: `${name}-admin`, user }],
        contexts: [{ name, context: { cluster: name, user: `${name}-admin` } }],
        "current-context": name,
      });
    } catch (caught) {
      problems.push(...problemsOn(node.name, caught));
    }
  }
  throw new KkError(problems);
}

// The endpoint's name may exist only in the nodes' hosts files, so it is checked in the certificate but not dialled.
function serverFor(plan: Plan, node: PlanNode): Record<string, string> {
  const endpoint = endpointOf(plan);
  const dialled = ["none", "haproxy"].includes(balancerOf(plan))
    ? { host: node.address, port: apiServerPort(plan) }
    : { ...endpoint, host: kubernetesOf(plan).loadBalancer.address ?? endpoint.host };
  return { server: `https://${formatHostPort(dialled)}`, "tls-server-name": endpoint.host };
}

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
