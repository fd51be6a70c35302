import { KkError } from "../../../shared/errors.ts";
import type { KubernetesReset } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { readEnlistment, writeEnlistment } from "../../kubernetes/enlistment.ts";
import { PKI } from "../../kubernetes/paths.ts";
import { dataPaths } from "../etcd/data.ts";
import { clearNode, clusterFiles } from "../kubernetes/reset.ts";
import type { ActContext, Difference, ReadContext } from "../resource.ts";

export async function unlessEnlisted(summary: string, { host }: ReadContext): Promise<Difference | undefined> {
  return (await readEnlistment(host))?.finished ? undefined : { summary };
}

/** Brackets an init or a join, so that one that stops half-way can be told from a cluster that is someone else's. */
export async function enlist(reset: KubernetesReset, context: ActContext, enter: () => Promise<void>): Promise<void> {
  const { host } = context;
  let enlistment = await readEnlistment(host);
  if (enlistment) {
    context.log("clearing an attempt that stopped half-way");
    await clearNode(reset, enlistment, context);
  } else {
    enlistment = { finished: false, kept: await clusterFiles(host) };
    await refuseLeftovers(reset, enlistment.kept, context);
    await writeEnlistment(host, enlistment);
  }
  await enter();
  await writeEnlistment(host, { ...enlistment, finished: true });
}

/** From here on a failure clears these places, so they must hold nothing of another cluster. A CA may be brought. */
async function refuseLeftovers(
  { etcdData }: KubernetesReset,
  files: readonly string[],
  { host }: ActContext,
): Promise<void> {
  const leftovers = [
    ...files.filter((path) => !path.startsWith(`${PKI}/`)),
    ...(etcdData && (await host.stat(dataPaths(etcdData).member)) ? [etcdData] : []),
  ];
  if (leftovers.length === 0) return;
  throw new KkError({
    code: "change-refused",
    message: `the host has parts of an earlier cluster: ${leftovers.join(", ")}`,
    remedy: "Move them away, or run `kubeadm reset` there, then apply again.",
  });
}
