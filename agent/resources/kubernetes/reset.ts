import { posix } from "node:path";
import { KkError } from "../../../shared/errors.ts";
import type { NetworkLeftovers } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { KUBELET_ENTRIES, KUBELET_FOLDER } from "../../../shared/kubeadm.ts";
import type { ReadHost } from "../../host/host.ts";
import { parseMountPoints } from "../../host/mounts.ts";
import { NETWORK_RECORD_FILE } from "../network-check/record.ts";
import type { ActContext } from "../resource.ts";
import { removeKubeProxyServices } from "./ipvs-cleanup.ts";
import { CNI_STATE, clusterCniState, removeClusterNetwork } from "./network-cleanup.ts";

/** These are in the usual folder wherever the kubelet's data is. */
const OF_USUAL_FOLDER = ["pki", "device-plugins", "config.yaml", "instance-config.yaml", "kubeadm-flags.env"];
const POD_UID = /^([0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$/;
const OWN_ENTRY: Partial<Record<string, (path: string, host: ReadHost) => Promise<boolean>>> = {
  pods: async (path, host) =>
    POD_UID.test(posix.basename(path)) || (await namesIn(path, host)).some((name) => name === "etc-hosts"),
  checkpoints: async (path) => /^checkpoint-.+_.+-\d{4}-\d\d-\d\dT.+\.tar$/.test(posix.basename(path)),
  // A storage driver keeps its socket in a folder of its own.
  plugins: async (path, host) =>
    posix.basename(path) === "kubernetes.io" || (await namesIn(path, host)).includes("csi.sock"),
};

/** A distribution's part in taking a node out of its cluster. */
export interface Teardown {
  /** The folders that hold pods' state, and may have their volumes mounted. */
  readonly podFolders: readonly string[];
  /** What the plan's add-ons leave in the node's network. */
  readonly network?: NetworkLeftovers;
  /** Records that the node is no full member any more, so that an attempt which is cut short is taken up again. */
  markUnfinished(): Promise<void>;
  /** Stops the kubelet and every pod. */
  stop(): Promise<void>;
  /** Removes the distribution's data and credentials. */
  removeFiles(): Promise<void>;
}

/** Clears what a cluster, or a join that stopped half-way, has put on the node. */
export async function clearNode(teardown: Teardown, context: ActContext): Promise<void> {
  await teardown.markUnfinished();
  await teardown.stop();
  await removePodFolders(teardown, context);
  await teardown.removeFiles();
}

/** Takes the node out of its cluster for good. Without a teardown, only the network and kkctl's `records` are left. */
export async function resetNode(teardown: Teardown | undefined, records: string, context: ActContext): Promise<void> {
  if (teardown) await clearNode(teardown, context);
  await removeKubeProxyServices(context);
  await removeClusterNetwork(context, teardown?.network);
  await context.host.remove(NETWORK_RECORD_FILE);
  // The records go last, so that a reset that was cut short is taken up again.
  await context.host.removeTree(records);
}

/** Removes pods' state. A link stays: it is the administrator's, and what it leads to may hold other things. */
async function removePodFolders({ podFolders, network }: Teardown, context: ActContext): Promise<void> {
  const { host } = context;
  const isLink = async (path: string): Promise<boolean> => (await host.readLink(path)) !== undefined;
  for (const folder of podFolders) {
    if (folder === KUBELET_FOLDER && !(await isLink(folder))) await unmountBelow(await host.realPath(folder), context);
    const own = folder === CNI_STATE ? await clusterCniState(host, network) : await kubeletDataAt(folder, host);
    for (const path of own) {
      if (await isLink(path)) continue;
      // The kernel lists mounts by their real paths.
      await unmountBelow(await host.realPath(path), context);
      await host.removeTree(path);
    }
    if (!(await isLink(folder))) await host.removeEmptyFolder(folder);
  }
}

/** Pods' volumes are mounted here, and their data is not the cluster's to delete. */
async function unmountBelow(folder: string, { host, signal }: ActContext): Promise<void> {
  const mounted = async (): Promise<string[]> =>
    parseMountPoints((await host.readText("/proc/self/mountinfo")) ?? "").filter((path) =>
      path.startsWith(`${folder}/`),
    );
  for (const path of (await mounted()).reverse()) await host.tryRun(["umount", path], { signal, timeoutMs: 60_000 });
  const [stuck] = await mounted();
  if (stuck === undefined) return;
  const remedy = "End what still uses it (`fuser -vm` tells), then run the command again.";
  throw new KkError({ code: "command-failed", message: `${stuck} cannot be unmounted`, remedy });
}

/**
 * Lists what Kubernetes made at a path that a reset names. The kubelet's folder may be a whole disk with other things
 * on it, and those may be in folders named `pods`, `plugins` or `checkpoints` too.
 */
async function kubeletDataAt(path: string, host: ReadHost): Promise<string[]> {
  if (path === KUBELET_FOLDER) {
    const entries = [...KUBELET_ENTRIES, ...OF_USUAL_FOLDER].map((name) => kubeletDataAt(`${path}/${name}`, host));
    return (await Promise.all(entries)).flat();
  }
  const isOwn = OWN_ENTRY[posix.basename(path)];
  if (!isOwn || !(await isFolder(path, host))) return [path];
  if ((await host.realPath(path)).startsWith(`${KUBELET_FOLDER}/`)) return [path];
  const own: string[] = [];
  for (const name of await host.list(path)) if (await isOwn(`${path}/${name}`, host)) own.push(`${path}/${name}`);
  return own;
}

async function namesIn(path: string, host: ReadHost): Promise<string[]> {
  return (await isFolder(path, host)) ? host.list(path) : [];
}

async function isFolder(path: string, host: ReadHost): Promise<boolean> {
  return (await host.readLink(path)) === undefined && (await host.stat(path))?.type === "directory";
}
