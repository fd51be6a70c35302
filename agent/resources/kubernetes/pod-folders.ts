import { KkError } from "../../../shared/errors.ts";
import { KUBELET_FOLDER } from "../../../shared/kubeadm.ts";
import { parseMountPoints } from "../../host/mounts.ts";
import type { ActContext } from "../resource.ts";
import { CNI_STATE, clusterCniState } from "./cni-networks.ts";
import { kubeletDataAt } from "./kubelet-data.ts";

/** A link stays: it is the administrator's, and what it leads to may hold other things. */
export async function removePodFolders(folders: readonly string[], context: ActContext): Promise<void> {
  const { host } = context;
  const isLink = async (path: string): Promise<boolean> => (await host.readLink(path)) !== undefined;
  for (const folder of folders) {
    if (folder === KUBELET_FOLDER && !(await isLink(folder))) await unmountBelow(await host.realPath(folder), context);
    const own = folder === CNI_STATE ? await clusterCniState(host) : await kubeletDataAt(folder, host);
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
