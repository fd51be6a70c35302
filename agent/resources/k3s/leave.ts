import type { K3sForget, K3sReset, K3sRetire } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import {
  K3S_ADMIN_KUBECONFIG,
  K3S_AGENT_UNIT,
  K3S_DATA,
  K3S_ENTRY_FILE,
  K3S_RECORDS,
  K3S_SERVER_UNIT,
  K3S_SOCKET,
} from "../../../shared/k3s.ts";
import type { Host, ReadHost } from "../../host/host.ts";
import { isCriReady } from "../../system/cri/client.ts";
import { removeAllPods } from "../../system/cri/pods.ts";
import { requireQuorumWithout } from "../../system/etcd.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { NODES, type Node, SYSTEM } from "../../system/kubernetes/objects.ts";
import { processIds } from "../../system/processes.ts";
import { daemonReload, trySystemctl } from "../../system/systemd.ts";
import { waitUntil } from "../../system/wait.ts";
import { CNI_STATE } from "../kubernetes/network-cleanup.ts";
import { awaitReplacedNodeDown } from "../kubernetes/node-removal.ts";
import { resetNode, type Teardown } from "../kubernetes/reset.ts";
import type { ActContext, Action } from "../resource.ts";
import { DATABASE, etcdServers, readState, SERVER_TOKEN, unreadyAmong, writeState } from "./node.ts";

/** This drop-in is under /run, so that a server whose removal was called off is as before once it has booted. */
const RETIRED = `/run/systemd/system/${K3S_SERVER_UNIT}.d/kkctl-retired.conf`;
const SNAPSHOTS = `${DATABASE}/snapshots`;
/** Volumes and snapshots are data. The image archive is a resource, and goes with the others. */
const KEPT = [`${K3S_DATA}/storage`, SNAPSHOTS, `${K3S_DATA}/agent/images`];
/** The folder may be a whole disk, or a link to one, with other things on it. */
const OWN_FOLDERS = ["agent", "server", "data"];
const MANIFESTS = `${K3S_DATA}/server/manifests`;
const PACKAGED = /^((ccm|coredns|local-storage|rolebindings|runtimes|traefik)\.yaml|metrics-server)$/;
/** An administrator writes these for k3s to read. */
const TEMPLATES = ["config.toml.tmpl", "config-v3.toml.tmpl"].map((name) => `${K3S_DATA}/agent/etc/containerd/${name}`);

/** The action that keeps systemd from restarting a server which is about to leave etcd. */
export const k3sRetire: Action<K3sRetire> = {
  guard: async () => ({ summary: "keep k3s from starting again once it has left etcd" }),

  async run(_, context) {
    await context.host.write(RETIRED, "[Service]\nRestart=no\n");
    await daemonReload(context);
  },
};

/** The action that takes a node out of a k3s cluster. It runs on a server that stays. */
export const k3sForget: Action<K3sForget> = {
  async guard(spec, context) {
    const api = await KubeApi.open(context, K3S_ADMIN_KUBECONFIG);
    const node = await api.get<Node>(`${NODES}/${spec.node}`);
    if (node) refuseLossOfQuorum(spec.node, await etcdServers(api));
    const isKnown = node ?? (await api.get(passwordOf(spec.node)));
    return isKnown ? { summary: `take ${spec.node} out of the cluster` } : undefined;
  },

  async run(spec, context) {
    const { node } = spec;
    await awaitReplacedNodeDown(spec, K3S_ADMIN_KUBECONFIG, context);
    const remedy = "See `journalctl -u k3s` on the servers.";
    // A finalizer holds a server's record until its etcd member is gone.
    await waitUntil({ ...context, what: `k3s to drop ${node}`, remedy, seconds: 120 }, async () => {
      const api = await KubeApi.open(context, K3S_ADMIN_KUBECONFIG);
      await api.delete(`${NODES}/${node}`);
      if (await api.get(`${NODES}/${node}`)) return "its record is still there";
      await api.delete(passwordOf(node));
      return undefined;
    });
  },
};

/** While this secret exists, no other host can join under the name. */
function passwordOf(node: string): string {
  return `${SYSTEM}/secrets/${node}.node-password.k3s`;
}

/** Throws if the servers that stay would have no quorum. */
export function refuseLossOfQuorum(leaving: string, servers: readonly Node[]): void {
  const others = servers.filter(({ metadata }) => metadata.name !== leaving);
  if (others.length < servers.length)
    requireQuorumWithout(leaving, { count: others.length, down: unreadyAmong(others) }, "servers");
}

/** The action that removes k3s's pods and data from the node. */
export const k3sReset: Action<K3sReset> = {
  async guard(_, { host }) {
    const isOurs = ["entering", "joined"].includes(await readState(host));
    return isOurs ? { summary: "stop k3s and its pods, and remove the node's part of the cluster" } : undefined;
  },

  run: (spec, context) => resetNode(k3sTeardown(spec, context), K3S_RECORDS, context),
};

/** k3s's part of a reset. */
export function k3sTeardown({ kubeletData, backupFolder, network }: K3sReset, context: ActContext): Teardown {
  const { host } = context;
  return {
    podFolders: [...kubeletData, CNI_STATE, "/run/k3s", "/run/flannel"],
    network,
    markUnfinished: () => writeState(host, "entering"),
    async stop(): Promise<void> {
      for (const folder of [SNAPSHOTS, backupFolder]) await keepSnapshotToken(host, folder);
      await stopEverything(context);
    },
    async removeFiles(): Promise<void> {
      const manifests = (await host.list(MANIFESTS)).filter((name) => !PACKAGED.test(name));
      const kept = [...KEPT, ...TEMPLATES, ...manifests.map((name) => `${MANIFESTS}/${name}`)];
      await removeAllBut(host, K3S_DATA, kept, OWN_FOLDERS);
      for (const path of [K3S_ADMIN_KUBECONFIG, K3S_ENTRY_FILE, "/etc/rancher/node/password", RETIRED]) {
        await host.remove(path);
      }
      await daemonReload(context);
    },
  };
}

async function stopEverything(context: ActContext): Promise<void> {
  const { host, signal } = context;
  const cri = { signal, socket: K3S_SOCKET };
  // This frees the pods' network namespaces. The kubelet is still running, so what it starts anew is killed below.
  if ((await host.stat(K3S_SOCKET)) && (await isCriReady(cri)))
    await removeAllPods(cri).catch(() => signal.throwIfAborted());
  await trySystemctl(["stop", K3S_SERVER_UNIT, K3S_AGENT_UNIT], context);
  const pids = await podProcesses(host);
  // A small system has kill only as a part of its shell.
  if (pids.length > 0) await host.tryRun(["sh", "-c", 'kill -KILL "$@"', "sh", ...pids.map(String)], { signal });
}

/** k3s cannot restore a snapshot without the token of the cluster that it was taken from. */
async function keepSnapshotToken(host: Host, folder: string): Promise<void> {
  const token = await host.read(SERVER_TOKEN);
  if (!token || (await host.list(folder)).length === 0) return;
  await host.write(`${folder}/.token-${Date.now()}`, token, { mode: 0o600 });
}

async function removeAllBut(host: Host, folder: string, kept: readonly string[], names?: string[]): Promise<void> {
  for (const path of (names ?? (await host.list(folder))).map((name) => `${folder}/${name}`)) {
    if (kept.includes(path)) continue;
    if (kept.some((below) => below.startsWith(`${path}/`))) await removeAllBut(host, path, kept);
    else await host.removeTree(path);
  }
  if ((await host.readLink(folder)) === undefined) await host.removeEmptyFolder(folder);
}

/** Lists k3s's containerd shims and all that they started. They outlive k3s, and without it there is no CRI to ask. */
export async function podProcesses(host: ReadHost): Promise<number[]> {
  const found = new Set<number>();
  const children = new Map<number, number[]>();
  for (const pid of await processIds(host)) {
    // A process may end meanwhile.
    const program = await host.readLink(`/proc/${pid}/exe`).catch(() => undefined);
    const status = await host.readText(`/proc/${pid}/status`).catch(() => undefined);
    if (program?.startsWith(`${K3S_DATA}/data/`) && program.includes("/bin/containerd-shim")) found.add(pid);
    const parent = Number(/^PPid:\s*(\d+)/m.exec(status ?? "")?.[1]);
    children.set(parent, [...(children.get(parent) ?? []), pid]);
  }
  for (const pid of found) for (const child of children.get(pid) ?? []) found.add(child);
  return [...found];
}
