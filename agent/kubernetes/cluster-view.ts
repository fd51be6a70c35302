import type { MessageInitShape } from "@bufbuild/protobuf";
import { messageOf } from "../../shared/errors.ts";
import type { ApiViewSchema, EtcdViewSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { EtcdAccess } from "../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { K3S_ADMIN_KUBECONFIG } from "../../shared/k3s.ts";
import type { Host } from "../host/host.ts";
import { isHealthy, listMembers, whyUnhealthy } from "../resources/etcd/members.ts";
import { etcdServers } from "../resources/k3s/servers.ts";
import type { ReadContext } from "../resources/resource.ts";
import { KubeApi, reasonOf } from "./api.ts";
import { isReady, NODES } from "./objects.ts";

type ApiView = MessageInitShape<typeof ApiViewSchema>;
type EtcdView = MessageInitShape<typeof EtcdViewSchema>;

/** A server that has lost its quorum makes callers wait, and every look at the node would wait with them. */
const PATIENCE_MS = 5000;
/** A row for each node, in place of an object of ten kilobytes. */
const AS_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1";

interface Table {
  readonly columnDefinitions: readonly { name: string }[];
  readonly rows?: readonly { cells: readonly string[] }[] | null;
}

/** Listing the nodes takes etcd's quorum, so an answer also shows that this control plane can serve a run. */
export function apiView(host: Host, kubeconfig: string): Promise<ApiView> {
  return orFailure(host, async (context) => {
    const api = await KubeApi.open(context, kubeconfig);
    const answer = await api.send({ method: "GET", path: `${NODES}?includeObject=None`, accept: AS_TABLE });
    if (answer.status !== 200) return { failure: `it answers ${reasonOf(answer)}` };
    const { columnDefinitions, rows } = JSON.parse(answer.text) as Table;
    const [name = 0, status = 1] = ["Name", "Status"].map((title) =>
      columnDefinitions.findIndex((column) => column.name === title),
    );
    const nodes = (rows ?? []).map(({ cells }) => ({
      name: cells[name],
      ready: cells[status]?.split(",").includes("Ready"),
    }));
    return { nodes };
  });
}

/** How the member on this node sees etcd. */
export function etcdView(host: Host, own: EtcdAccess): Promise<EtcdView> {
  return orFailure(host, async (context) => {
    const failure = await whyUnhealthy(own, context);
    if (failure) return { failure };
    const members = (await listMembers(own, context)).filter(({ isLearner }) => !isLearner);
    const voters = members.map(async (member) => ({
      name: member.name,
      healthy: await isHealthy(own, member, patiently(host)),
    }));
    return { voters: await Promise.all(voters) };
  });
}

/** etcd runs in one process with the kubelet, so a server's readiness stands for its member's. */
export function k3sEtcdView(host: Host): Promise<EtcdView> {
  return orFailure(host, async (context) => {
    const servers = await etcdServers(await KubeApi.open(context, K3S_ADMIN_KUBECONFIG));
    return { voters: servers.map((server) => ({ name: server.metadata.name, healthy: isReady(server) })) };
  });
}

function patiently(host: Host): ReadContext {
  return { host, signal: AbortSignal.timeout(PATIENCE_MS) };
}

async function orFailure<View>(
  host: Host,
  look: (context: ReadContext) => Promise<View>,
): Promise<View | { failure: string }> {
  const context = patiently(host);
  try {
    return await look(context);
  } catch (caught) {
    return { failure: context.signal.aborted ? `no answer in ${PATIENCE_MS / 1000} s` : messageOf(caught) };
  }
}
