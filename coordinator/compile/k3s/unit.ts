import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { K3S_BINARY } from "../../../shared/k3s.ts";
import { environmentFile } from "../encoding.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";
import { proxyEnvironment } from "../registry/network.ts";
import { fileStep, step } from "../steps.ts";
import { isControlPlane, type Target } from "../target.ts";
import { unitOf } from "./scope.ts";

export function unitSteps(target: Target): Step[] {
  const { plan, node } = target;
  const unit = unitOf(node);
  const path = `/etc/systemd/system/${unit}`;
  const proxy = environmentFile(proxyEnvironment(target));
  const options = { restart: [unit], sensitive: true, source: plan.locate("proxy") };
  return [
    ...(proxy === "" ? [] : [fileStep(`${path}.env`, proxy, options)]),
    fileStep(path, unitFile(isControlPlane(node) ? "server" : "agent", `${path}.env`), { restart: [unit] }),
  ];
}

export function runningStep({ plan, node }: Target, running: boolean): Step {
  const value = { unit: unitOf(node), enabled: true, running, timeoutSeconds: kubernetesOf(plan).readyTimeout };
  return step(`service:${value.unit}`, { case: "service", value });
}

// A server that waits for its peers after a power cut must be left to, so the deadline is kkctl's and not systemd's.
// With KillMode=process, pods outlive a restart.
function unitFile(role: string, environment: string): string {
  return `[Unit]
Description=k3s ${role}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
EnvironmentFile=-${environment}
ExecStart=${K3S_BINARY} ${role}
TimeoutStartSec=0
Restart=always
RestartSec=5
KillMode=process
Delegate=yes
LimitNOFILE=1048576
LimitNPROC=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`;
}
