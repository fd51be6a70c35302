import { kubernetesOf } from "../../plan/model/cluster.ts";
import { isCoreNode, runsEtcd } from "../../plan/model/etcd.ts";
import type { Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { unitCommandLine } from "../core/encoding.ts";
import { fileStep, serviceStep, step } from "../core/steps.ts";
import type { Surveyed, Target } from "../core/target.ts";

/** A job that a systemd timer runs. It is a shell script, so that it depends on neither the agent nor a coordinator. */
export interface TimerJob {
  readonly name: string;
  readonly description: string;
  readonly script: string;
  readonly args: readonly string[];
  /** A command that the timer runs once the script has succeeded. */
  readonly afterwards?: readonly string[];
  readonly source: Source;
}

const TIMEOUT_SECONDS = 1800;

export function runNowSteps(job: TimerJob): Step[] {
  const value = { name: job.name, argv: [pathOf(job), ...job.args], timeoutSeconds: TIMEOUT_SECONDS };
  return [scriptStep(job), step(`run:${job.name}`, { case: "command", value }, { source: job.source })];
}

/**
 * Steps for a node's timers and their scripts. The scripts stay when the timers are off, for `kkctl certs renew` and
 * `kkctl etcd backup`.
 */
export function maintenanceSteps({ plan, node }: Target, renewal: TimerJob, backup: TimerJob): Step[] {
  const { certificates, etcd } = kubernetesOf(plan);
  // A renewal restarts the API server or etcd, so each such node has an hour of its own. The others share midnight.
  const hour = (plan.spec.nodes.filter((other) => isCoreNode(plan, other)).indexOf(node) + 1) % 24;
  return [
    scriptStep(renewal),
    ...(certificates.autoRenew ? timerSteps(renewal, `${hour}:17`) : []),
    ...(runsEtcd(plan, node)
      ? [scriptStep(backup), ...(etcd.backup.enabled ? timerSteps(backup, etcd.backup.schedule) : [])]
      : []),
  ];
}

/**
 * Steps that delete etcd's snapshots, for `--purge`. Only the backup script's own files go, as the folder may hold
 * others.
 */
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

function pathOf({ name }: TimerJob): string {
  return `/usr/local/sbin/kkctl-${name}`;
}

function scriptStep(job: TimerJob): Step {
  return fileStep(pathOf(job), job.script, { mode: 0o755 });
}

/** Steps that run a job on a schedule, which is a systemd calendar expression. */
function timerSteps(job: TimerJob, schedule: string): Step[] {
  const [unit, timer] = [`/etc/systemd/system/kkctl-${job.name}`, `kkctl-${job.name}.timer`];
  const commands = [[pathOf(job), ...job.args], ...(job.afterwards ? [job.afterwards] : [])];
  const service = `[Unit]
Description=${job.description}

[Service]
Type=oneshot
${commands.map((argv) => `ExecStart=${unitCommandLine(argv)}`).join("\n")}
TimeoutStartSec=${TIMEOUT_SECONDS}
`;
  const calendar = `[Unit]
Description=${job.description}

[Timer]
OnCalendar=${schedule}
AccuracySec=1s
Persistent=true

[Install]
WantedBy=timers.target
`;
  return [
    fileStep(`${unit}.service`, service, { source: job.source }),
    fileStep(`${unit}.timer`, calendar, { source: job.source, restart: [timer] }),
    serviceStep(timer, true),
  ];
}
