import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import type { PlanNode } from "../../../plan/schema/nodes.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { K3S_AGENT_UNIT, K3S_BINARY, K3S_SERVER_UNIT } from "../../../shared/k3s.ts";
import { environmentFile } from "../../core/encoding.ts";
import { fileStep, step } from "../../core/steps.ts";
import type { Target } from "../../core/target.ts";
import { proxyEnvironment } from "../../registry/network.ts";

export function isK3s({ kubernetes }: Pick<Spec, "kubernetes">): boolean {
  return kubernetes?.distribution === "k3s";
}

/** Whether the network is the Flannel that k3s runs itself, with its own CNI programs. */
export function hasOwnFlannel(spec: Pick<Spec, "kubernetes">): boolean {
  return isK3s(spec) && spec.kubernetes?.network.plugin === "flannel";
}

export function unitOf(node: Pick<PlanNode, "roles">): string {
  return isControlPlane(node) ? K3S_SERVER_UNIT : K3S_AGENT_UNIT;
}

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

// systemd sets no deadline, as a server may wait long for its peers after a power cut. kkctl's step has one instead.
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
