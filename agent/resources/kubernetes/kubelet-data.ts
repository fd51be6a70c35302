import { posix } from "node:path";
import { KUBELET_ENTRIES, KUBELET_FOLDER } from "../../../shared/kubeadm.ts";
import type { Host } from "../../host/host.ts";

/** These are in the usual folder wherever the kubelet's data is. */
const OF_USUAL_FOLDER = ["pki", "device-plugins", "config.yaml", "instance-config.yaml", "kubeadm-flags.env"];
const POD_UID = /^([0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})$/;

/**
 * What Kubernetes made at a path that a reset names. The kubelet's folder may be a whole disk with other things on it,
 * and those may be in folders named `pods`, `plugins` or `checkpoints` too.
 */
export async function kubeletDataAt(path: string, host: Host): Promise<string[]> {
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

const OWN_ENTRY: Partial<Record<string, (path: string, host: Host) => Promise<boolean>>> = {
  pods: async (path, host) =>
    POD_UID.test(posix.basename(path)) || (await namesIn(path, host)).some((name) => name === "etc-hosts"),
  checkpoints: async (path) => /^checkpoint-.+_.+-\d{4}-\d\d-\d\dT.+\.tar$/.test(posix.basename(path)),
  // A storage driver keeps its socket in a folder of its own.
  plugins: async (path, host) =>
    posix.basename(path) === "kubernetes.io" || (await namesIn(path, host)).includes("csi.sock"),
};

async function namesIn(path: string, host: Host): Promise<string[]> {
  return (await isFolder(path, host)) ? host.list(path) : [];
}

async function isFolder(path: string, host: Host): Promise<boolean> {
  return (await host.readLink(path)) === undefined && (await host.stat(path))?.type === "directory";
}
