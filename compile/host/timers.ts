import type { Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { unitCommandLine } from "../core/encoding.ts";
import { fileStep, serviceStep, step } from "../core/steps.ts";

/** A shell script, so that it depends on neither the agent nor a coordinator. */
export interface Job {
  readonly name: string;
  readonly description: string;
  readonly script: string;
  readonly args: readonly string[];
  readonly source: Source;
}

const TIMEOUT_SECONDS = 1800;

function pathOf({ name }: Job): string {
  return `/usr/local/sbin/kkctl-${name}`;
}

export function scriptStep(job: Job): Step {
  return fileStep(pathOf(job), job.script, { mode: 0o755 });
}

export function runNowSteps(job: Job): Step[] {
  const value = { name: job.name, argv: [pathOf(job), ...job.args], timeoutSeconds: TIMEOUT_SECONDS };
  return [scriptStep(job), step(`run:${job.name}`, { case: "command", value }, { source: job.source })];
}

/** `schedule` is a systemd calendar expression. */
export function timerSteps(job: Job, schedule: string): Step[] {
  const [unit, timer] = [`/etc/systemd/system/kkctl-${job.name}`, `kkctl-${job.name}.timer`];
  const service = `[Unit]
Description=${job.description}

[Service]
Type=oneshot
ExecStart=${unitCommandLine([pathOf(job), ...job.args])}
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
