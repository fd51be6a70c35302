import { KkError } from "../../../shared/errors.ts";
import type { KubernetesReset } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { PKI } from "../../../shared/kubeadm.ts";
import { flushDisks } from "../../host/flush.ts";
import { readEnlistment, writeEnlistment } from "../../kubernetes/enlistment.ts";
import { dataPaths } from "../etcd/data.ts";
import { clearNode, clusterFiles } from "../kubernetes/reset.ts";
import type { ActContext, Difference, ReadContext } from "../resource.ts";
import { INVITATION } from "./invite.ts";

export async function unlessEnlisted(summary: string, { host }: ReadContext): Promise<Difference | undefined> {
  return (await readEnlistment(host))?.finished ? undefined : { summary };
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
    await refuseLeftovers(reset, enlistment.kept, context);
  }
  await writeEnlistment(host, { ...enlistment, finished: false, invitation });
  await enter();
  await flushDisks(host);
  await writeEnlistment(host, { ...enlistment, finished: true });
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
