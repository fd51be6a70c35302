import { KkError } from "../../../shared/errors.ts";
import type { KubernetesReset } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KUBELET_UNIT, PKI } from "../../../shared/kubeadm.ts";
import { flushDisks } from "../../host/flush.ts";
import { readEnlistment, writeEnlistment } from "../../kubernetes/enlistment.ts";
import { dataPaths } from "../etcd/data.ts";
import { kubeletLastWords } from "../kubelet/journal.ts";
import { clearNode, clusterFiles } from "../kubernetes/reset.ts";
import type { ActContext, Difference, ReadContext } from "../resource.ts";
import { unitStatus } from "../service/systemd.ts";
import { INVITATION } from "./invite.ts";

export async function unlessEnlisted(
  summary: string,
  reset: KubernetesReset | undefined,
  context: ReadContext,
): Promise<Difference | undefined> {
  const enlistment = await readEnlistment(context.host);
  if (!enlistment && reset) await refuseLeftovers(reset, await clusterFiles(context.host), context);
  return enlistment?.finished ? undefined : { summary };
}

/** Brackets an init or a join, so that one that stops half-way can be told from a cluster that is someone else's. */
export async function enlist(reset: KubernetesReset, context: ActContext, enter: () => Promise<void>): Promise<void> {
  const { host } = context;
  let enlistment = await readEnlistment(host);
  const invitation = context.inputs[INVITATION.token]?.split(".")[0];
  if (enlistment) {
    if (invitation && invitation === enlistment.invitation) await refuseToDropMember(reset, context);
    context.log("clearing an attempt that stopped half-way");
    await clearNode(reset, enlistment, context);
  } else {
    enlistment = { finished: false, kept: await clusterFiles(host) };
  }
  await writeEnlistment(host, { ...enlistment, finished: false, invitation });
  const began = Date.now();
  await enter().catch(async (caught: unknown) => {
    throw await withKubeletsReason(caught, began, context);
  });
  await flushDisks(host);
  await writeEnlistment(host, { ...enlistment, finished: true });
}

/** kubeadm says only that a kubelet which keeps exiting is not healthy. */
async function withKubeletsReason(caught: unknown, sinceMs: number, context: ActContext): Promise<unknown> {
  const status = await unitStatus(KUBELET_UNIT, context).catch(() => undefined);
  if (!(caught instanceof KkError) || !status?.restarts) return caught;
  const lines = [`${KUBELET_UNIT} keeps exiting:`, ...(await kubeletLastWords(context, sinceMs))];
  return new KkError(caught.problems.map((found) => ({ ...found, message: [found.message, ...lines].join("\n") })));
}

/**
 * A member is taken out of etcd just before each invitation. Under the same one it may still have a vote, and as the
 * second of two, clearing it would end the quorum for good.
 */
async function refuseToDropMember({ etcdData }: KubernetesReset, { host }: ActContext): Promise<void> {
  if (!etcdData || !(await host.stat(dataPaths(etcdData).member))) return;
  throw new KkError({
    code: "cluster-not-ready",
    message: "the join was cut off after the node had started a member of etcd",
    remedy: "Apply again, which takes that member out first.",
  });
}

/** From here on a failure clears these places, so they must hold nothing of another cluster. A CA may be brought. */
async function refuseLeftovers(
  { etcdData }: KubernetesReset,
  files: readonly string[],
  { host }: ReadContext,
): Promise<void> {
  const leftovers = [
    ...files.filter((path) => !path.startsWith(`${PKI}/`)),
    ...(etcdData && (await host.stat(dataPaths(etcdData).member)) ? [etcdData] : []),
  ];
  if (leftovers.length === 0) return;
  throw new KkError({
    code: "earlier-cluster",
    message: `the host has parts of an earlier cluster: ${leftovers.join(", ")}`,
    remedy: "Move them away, or run `kubeadm reset` there, then apply again.",
  });
}
