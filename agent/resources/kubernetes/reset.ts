import { KkError } from "../../../shared/errors.ts";
import type { KubernetesReset } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import {
  COMPONENTS,
  KUBELET_KUBECONFIG,
  KUBELET_UNIT,
  KUBERNETES_FOLDER,
  manifestOf,
  PKI,
  RECORDS,
} from "../../../shared/kubeadm.ts";
import { isCriReady } from "../../cri/client.ts";
import { removeAllPods } from "../../cri/pods.ts";
import type { Host } from "../../host/host.ts";
import { parseMountPoints } from "../../host/remove-tree.ts";
import { type Enlistment, readEnlistment, writeEnlistment } from "../../kubernetes/enlistment.ts";
import { removeData } from "../etcd/data.ts";
import type { ActContext, Action } from "../resource.ts";
import { removeClusterNetwork } from "./network-cleanup.ts";

const KUBECONFIGS = ["admin", "super-admin", "kubelet", "bootstrap-kubelet", "controller-manager", "scheduler"];

export const kubernetesReset: Action<KubernetesReset> = {
  async guard({ adopted }, { host }) {
    const someoneElses = !adopted && !(await readEnlistment(host)) && (await host.stat(KUBELET_KUBECONFIG));
    return someoneElses ? undefined : { summary: "stop the node's pods and remove its part of the cluster" };
  },

  async run(spec, context) {
    const enlistment = (await readEnlistment(context.host)) ?? (spec.adopted && { finished: true, kept: [] });
    if (enlistment) await clearNode(spec, enlistment, context);
    await removeClusterNetwork(context);
    // Last, so that a reset that was cut short is taken up again.
    await context.host.removeTree(RECORDS);
  },
};

/** Done here and not by `kubeadm reset`, which needs the cluster to answer and does not report what it left. */
export async function clearNode(
  { folders, etcdData }: KubernetesReset,
  enlistment: Enlistment,
  context: ActContext,
): Promise<void> {
  const { host, signal } = context;
  await writeEnlistment(host, { ...enlistment, finished: false });
  await host.tryRun(["systemctl", "stop", KUBELET_UNIT], { signal });
  if (await isCriReady({ signal })) await removeAllPods({ signal, log: context.log });
  for (const folder of folders) {
    await unmountBelow(folder, context);
    await host.removeTree(folder);
  }
  if (etcdData !== "") await removeData(host, etcdData);
  for (const path of await clusterFiles(host)) if (!enlistment.kept.includes(path)) await host.remove(path);
  await host.removeTree(`${KUBERNETES_FOLDER}/tmp`);
}

/** The files that kubeadm makes, and that are there now. */
export async function clusterFiles(host: Host): Promise<string[]> {
  const listed = async (folder: string): Promise<string[]> =>
    (await host.list(folder)).map((name) => `${folder}/${name}`);
  const candidates = [
    ...COMPONENTS.map(manifestOf),
    ...KUBECONFIGS.map((name) => `${KUBERNETES_FOLDER}/${name}.conf`),
    ...(await listed(PKI)),
    ...(await listed(`${PKI}/etcd`)),
  ];
  const found = await Promise.all(candidates.map((path) => host.stat(path)));
  return candidates.filter((_, index) => found[index]?.type === "file");
}

/** Pods' volumes are mounted here, and their data is not the cluster's to delete. */
export async function unmountBelow(folder: string, { host, signal }: ActContext): Promise<void> {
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
