import type { K3sReset } from "../../../shared/gen/kkctl/v1/k3s_steps_pb.ts";
import {
  K3S_ADMIN_KUBECONFIG,
  K3S_AGENT_UNIT,
  K3S_DATA,
  K3S_ENTRY_FILE,
  K3S_RECORDS,
  K3S_SERVER_UNIT,
  K3S_SOCKET,
} from "../../../shared/k3s.ts";
import { isCriReady } from "../../cri/client.ts";
import { removeAllPods } from "../../cri/pods.ts";
import type { Host } from "../../host/host.ts";
import { CNI_STATE } from "../kubernetes/cni-networks.ts";
import { removeClusterNetwork } from "../kubernetes/network-cleanup.ts";
import { removePodFolders } from "../kubernetes/pod-folders.ts";
import type { ActContext, Action } from "../resource.ts";
import { RETIRED } from "./forget.ts";
import { podProcesses } from "./processes.ts";
import { DATABASE, readState, SERVER_TOKEN, writeState } from "./state.ts";

const SNAPSHOTS = `${DATABASE}/snapshots`;
/** Volumes and snapshots are data. The image archive is a resource, and goes with the others. */
const KEPT = [`${K3S_DATA}/storage`, SNAPSHOTS, `${K3S_DATA}/agent/images`];
/** The folder may be a whole disk, or a link to one, with other things on it. */
const OWN_FOLDERS = ["agent", "server", "data"];
const MANIFESTS = `${K3S_DATA}/server/manifests`;
const PACKAGED = /^((ccm|coredns|local-storage|rolebindings|runtimes|traefik)\.yaml|metrics-server)$/;
/** An administrator writes these for k3s to read. */
const TEMPLATES = ["config.toml.tmpl", "config-v3.toml.tmpl"].map((name) => `${K3S_DATA}/agent/etc/containerd/${name}`);

export const k3sReset: Action<K3sReset> = {
  async guard(_, { host }) {
    const isOurs = ["entering", "joined"].includes(await readState(host));
    return isOurs ? { summary: "stop k3s and its pods, and remove the node's part of the cluster" } : undefined;
  },

  async run(spec, context) {
    await clearNode(spec, context);
    // Last, so that a reset that was cut short is taken up again.
    await context.host.removeTree(K3S_RECORDS);
  },
};

export async function clearNode({ kubeletData, backupFolder }: K3sReset, context: ActContext): Promise<void> {
  const { host, signal } = context;
  await writeState(host, "entering");
  for (const folder of [SNAPSHOTS, backupFolder]) await keepSnapshotToken(host, folder);
  await stopEverything(context);
  await removePodFolders([...kubeletData, CNI_STATE, "/run/k3s", "/run/flannel"], context);
  const manifests = (await host.list(MANIFESTS)).filter((name) => !PACKAGED.test(name));
  const kept = [...KEPT, ...TEMPLATES, ...manifests.map((name) => `${MANIFESTS}/${name}`)];
  await removeAllBut(host, K3S_DATA, kept, OWN_FOLDERS);
  for (const path of [K3S_ADMIN_KUBECONFIG, K3S_ENTRY_FILE, "/etc/rancher/node/password", RETIRED]) {
    await host.remove(path);
  }
  await host.run(["systemctl", "daemon-reload"], { signal });
  await removeClusterNetwork(context);
}

async function stopEverything({ host, signal }: ActContext): Promise<void> {
  const cri = { signal, socket: K3S_SOCKET };
  // This frees the pods' network namespaces. The kubelet is still running, so what it starts anew is killed below.
  if ((await host.stat(K3S_SOCKET)) && (await isCriReady(cri)))
    await removeAllPods(cri).catch(() => signal.throwIfAborted());
  await host.tryRun(["systemctl", "stop", K3S_SERVER_UNIT, K3S_AGENT_UNIT], { signal });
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
