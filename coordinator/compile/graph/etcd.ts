import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { etcdCertificatesStep, etcdInstallSteps, needsEtcdCertificates } from "../etcd/dedicated.ts";
import { etcdAccess, runsEtcdApart } from "../etcd/placement.ts";
import { binaryStep } from "../kubeadm/binaries.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";
import { step } from "../steps.ts";
import { addressOf, hasJoined, type Surveyed, type Target } from "../target.ts";
import type { GraphBuilder } from "./builder.ts";
import { hookSteps } from "./guarded.ts";
import { blobsFor, type NodeWork } from "./work.ts";

export function isEtcdMember({ plan, node, facts }: Surveyed): boolean {
  return runsEtcdApart(plan, node) && (facts.kubernetes?.etcdMember ?? false);
}

/**
 * Brings up an etcd that runs apart, one member at a time, and gives new control planes their way into it.
 * `elder` is a member that is running, or else the node that becomes the first.
 */
export function addEtcdMembers(graph: GraphBuilder, works: readonly NodeWork[], elder: Target): void {
  const newcomers = works.filter(({ target }) =>
    runsEtcdApart(target.plan, target.node)
      ? !isEtcdMember(target)
      : needsEtcdCertificates(target) && !hasJoined(target),
  );
  const isElder = ({ target }: NodeWork): boolean => target.node === elder.node;
  for (const work of [...newcomers.filter(isElder), ...newcomers.filter((other) => !isElder(other))]) {
    const { target } = work;
    graph.nextWave();
    const after = isElder(work) ? [] : graph.add(elder.node, "share", [etcdCertificatesStep(elder, { shareCa: true })]);
    const isMember = runsEtcdApart(target.plan, target.node);
    const steps = [
      // A hook may mount etcd's disk, which would hide the data of a member that runs.
      ...(isMember ? hookSteps(target, "before") : []),
      binaryStep(target, "kubeadm"),
      etcdCertificatesStep(target, { createCa: isElder(work) }),
      ...(isMember ? [...etcdInstallSteps(target), joinStep(target, elder)] : []),
    ];
    graph.add(target.node, "etcd", steps, { after, blobs: blobsFor(work) });
  }
}

function joinStep(target: Target, elder: Target): Step {
  const { plan, node } = target;
  const value = {
    name: node.name,
    address: addressOf(target, node),
    own: etcdAccess(target, node),
    through: node === elder.node ? undefined : etcdAccess(target, elder.node),
    dataDir: kubernetesOf(plan).etcd.dataDir,
  };
  return step("etcd:join", { case: "etcdJoin", value });
}
