import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { kubernetesOf } from "../kubernetes/spec.ts";
import { fileStep, serviceStep } from "../steps.ts";
import type { Target } from "../target.ts";
import { PLUGINS } from "./index.ts";
import { BRIDGE_INTERFACES } from "./plugin.ts";

const UNIT = "kkctl-unmanaged-devices.service";

// A restart of NetworkManager could cut the node off, so a unit of kkctl's has it reload.
const UNIT_FILE = `[Unit]
Description=Have NetworkManager leave the Kubernetes pod network alone
After=NetworkManager.service

[Service]
Type=oneshot
ExecStart=/usr/bin/env systemctl try-reload-or-restart NetworkManager.service
RemainAfterExit=yes

[Install]
WantedBy=multi-user.target
`;

/** Keeps NetworkManager, where the node has it, from putting its own profiles on the pod network's interfaces. */
export function networkManagerSteps({ plan, facts }: Target): Step[] {
  const { plugin } = kubernetesOf(plan).network;
  const interfaces = plugin === "bridge" ? BRIDGE_INTERFACES : PLUGINS[plugin]?.interfaces;
  if (!interfaces || !facts.host?.programs.NetworkManager) return [];
  // `unmanaged-devices` is one list for the whole host, and would replace the distribution's or the operator's.
  const settings = `[device-kkctl]\nmatch-device=${interfaces.map((name) => `interface-name:${name}`).join(";")}\nmanaged=0\n`;
  return [
    fileStep("/etc/NetworkManager/conf.d/kkctl.conf", settings, { restart: [UNIT] }),
    fileStep(`/etc/systemd/system/${UNIT}`, UNIT_FILE),
    serviceStep(UNIT, true),
  ];
}
