import { K3S_ADMIN_KUBECONFIG, K3S_BINARY, K3S_DATA, K3S_NODE_KUBECONFIG, K3S_RECORDS } from "../../../shared/k3s.ts";
import { publicKeyHash } from "../../../shared/tls/key-hash.ts";
import type { Host, ReadContext, ReadHost } from "../../host/host.ts";
import type { Voters } from "../../system/etcd.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { certificateExpiries } from "../../system/kubernetes/certificates.ts";
import { isReady, NODES, type Node } from "../../system/kubernetes/objects.ts";
import { type Distribution, type EtcdView, type KubernetesFactsInit, orFailure } from "../kubernetes/distribution.ts";

const STATE_PATH = `${K3S_RECORDS}/state`;
/** The folder of a server's datastore. */
export const DATABASE = `${K3S_DATA}/server/db`;
/** The file in which k3s keeps the servers' token. */
export const SERVER_TOKEN = `${K3S_DATA}/server/token`;
const CERTIFICATE_FOLDERS = ["agent", "server/tls", "server/tls/etcd"].map((folder) => `${K3S_DATA}/${folder}`);

/** How far the node is in a k3s cluster. `foreign` is a k3s that kkctl did not start. */
export type State = "absent" | "foreign" | "entering" | "joined";

/** Reads the state from kkctl's record, or else from what k3s has left on the node. */
export async function readState(host: ReadHost): Promise<State> {
  const recorded = await host.readText(STATE_PATH);
  if (recorded !== undefined) return recorded.trim() === "joined" ? "joined" : "entering";
  const traces = [K3S_NODE_KUBECONFIG, `${DATABASE}/etcd`, `${DATABASE}/state.db`];
  return (await Promise.all(traces.map((path) => host.stat(path)))).some(Boolean) ? "foreign" : "absent";
}

/** Records the state. */
export async function writeState(host: Host, state: "entering" | "joined"): Promise<void> {
  await host.write(STATE_PATH, `${state}\n`, { mode: 0o600 });
}

/** A node of a k3s cluster. */
export const k3sDistribution: Distribution = {
  adminKubeconfig: K3S_ADMIN_KUBECONFIG,
  nodeKubeconfig: K3S_NODE_KUBECONFIG,
  facts: k3sFacts,
  etcdView: (host, { controlPlane }) => (controlPlane ? k3sEtcdView(host) : undefined),
};

/** Reads the node's facts. Gives undefined unless the node is in a k3s cluster. */
export async function k3sFacts(host: ReadHost): Promise<KubernetesFactsInit | undefined> {
  const state = await readState(host);
  if (state !== "joined" && state !== "foreign") return undefined;
  const [token, ca, banner] = await Promise.all([
    host.stat(SERVER_TOKEN),
    host.read(`${K3S_DATA}/agent/server-ca.crt`),
    host.versionText(K3S_BINARY),
  ]);
  const version = /v\d+\.\d+\.\d+\S*/.exec(banner)?.[0];
  return {
    joined: true,
    k3s: true,
    managed: state === "joined",
    controlPlane: token !== undefined,
    kubeletVersion: version,
    apiServerVersion: token && version,
    certificateExpiries: await certificateExpiries(host, CERTIFICATE_FOLDERS),
    caHash: ca && publicKeyHash(ca),
  };
}

/** Lists the nodes that are members of k3s's etcd. */
export function etcdServers(api: KubeApi): Promise<Node[]> {
  return api.list<Node>(NODES, { labelSelector: "node-role.kubernetes.io/etcd" });
}

/**
 * Names the servers that are not Ready. etcd shares a process with the kubelet, so that stands for their members too.
 */
export function unreadyAmong(servers: readonly Node[]): string[] {
  return servers.filter((server) => !isReady(server)).map(({ metadata }) => metadata.name);
}

/** Describes k3s's etcd by its servers' readiness. */
function k3sEtcdView(host: ReadHost): Promise<EtcdView> {
  return orFailure(host, async (context) => {
    const servers = await etcdServers(await KubeApi.open(context, K3S_ADMIN_KUBECONFIG));
    return { voters: servers.map((server) => ({ name: server.metadata.name, healthy: isReady(server) })) };
  });
}

/** Gives the voters of k3s's etcd, or undefined if the server `own` is down. */
export async function k3sVoters(own: string, context: ReadContext): Promise<Voters | undefined> {
  const servers = await KubeApi.open(context, K3S_ADMIN_KUBECONFIG)
    .then(etcdServers)
    .catch(() => []);
  const down = unreadyAmong(servers);
  return servers.length === 0 || down.includes(own) ? undefined : { count: servers.length, down };
}
