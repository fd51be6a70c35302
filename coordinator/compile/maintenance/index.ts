import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { isCoreNode, runsEtcd } from "../etcd/placement.ts";
import { programPackageSteps } from "../kubernetes/prerequisites.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";
import type { Target } from "../target.ts";
import { backupJob } from "./etcd-backup.ts";
import { renewalJob } from "./renewal.ts";
import { scriptStep, timerSteps } from "./timer.ts";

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
