import { kubernetesOf } from "../../plan/model/cluster.ts";
import { isCoreNode, runsEtcd } from "../../plan/model/etcd.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { step } from "../core/steps.ts";
import type { Surveyed, Target } from "../core/target.ts";
import { backupJob, renewalJob } from "../distributions/kubeadm/maintenance.ts";
import { programPackageSteps } from "../host/packages.ts";
import { scriptStep, timerSteps } from "../host/timers.ts";

/** The scripts are there even with their timers off, for `kkctl certs renew` and `kkctl etcd backup`. */
export function maintenanceSteps(target: Target): Step[] {
  const { plan, node } = target;
  if (!isCoreNode(plan, node)) return [];
  const { certificates, etcd } = kubernetesOf(plan);
  const [renewal, backup] = [renewalJob(target, "when due"), backupJob(target)];
  // A renewal restarts the API server, so each node has an hour of its own.
  const hour = (plan.spec.nodes.filter((other) => isCoreNode(plan, other)).indexOf(node) + 1) % 24;
  return [
    ...programPackageSteps(target, ["openssl", "curl"]),
    scriptStep(renewal),
    ...(certificates.autoRenew ? timerSteps(renewal, `${hour}:17`) : []),
    ...(runsEtcd(plan, node)
      ? [scriptStep(backup), ...(etcd.backup.enabled ? timerSteps(backup, etcd.backup.schedule) : [])]
      : []),
  ];
}

/** For `--purge`. Only the files that the script names go, as the folder may hold others. */
export function snapshotRemovalSteps({ plan, node }: Surveyed): Step[] {
  if (!plan.spec.kubernetes || !runsEtcd(plan, node)) return [];
  const { folder } = plan.spec.kubernetes.etcd.backup;
  const argv = ["find", folder, "-maxdepth", "1", "-type", "f", "-name", "etcd-*T*Z.db", "-delete"];
  const value = {
    name: "remove the snapshots of etcd",
    argv,
    unless: ["test", "!", "-d", folder],
    timeoutSeconds: 300,
  };
  return [step("etcd:snapshots", { case: "command", value })];
}
