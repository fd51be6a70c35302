import type { Step } from "../../../../shared/gen/kkctl/v1/step_pb.ts";
import { K3S_AGENT_UNIT, K3S_SERVER_UNIT } from "../../../../shared/k3s.ts";
import { KUBELET_UNIT } from "../../../../shared/kubeadm.ts";
import { unitCommandLine } from "../../../core/encoding.ts";
import { fileStep, serviceStep } from "../../../core/steps.ts";
import { type CniFolders, DAEMON_SET, kubeconfigIn, NAMESPACE } from "./objects.ts";

// Multus's pod writes a CNI file when it starts, and deletes it when it is told to end. These units cover the rest.

const BOOT_UNIT = "kkctl-multus-boot.service";
const CLEANUP_UNIT = "kkctl-multus-cleanup.service";
/** A runtime takes this for a network, and Multus refuses every pod with it. */
const PLACEHOLDER = { cniVersion: "0.3.1", name: "waiting-for-multus", plugins: [{ type: "multus" }] };

/** Multus's CNI file has one of these names. A runtime prefers the first. */
export function configFiles({ config }: CniFolders): [string, string] {
  return [`${config}/00-multus.conf`, `${config}/00-multus.conflist`];
}

export function unitSteps(folders: CniFolders): Step[] {
  return [
    fileStep(`/etc/systemd/system/${BOOT_UNIT}`, bootUnit(folders)),
    serviceStep(BOOT_UNIT),
    fileStep(`/etc/systemd/system/${CLEANUP_UNIT}`, cleanupUnit(folders)),
    serviceStep(CLEANUP_UNIT, true),
  ];
}

/**
 * After a shutdown the file is gone, and pods would start beside Multus's with only the plugin's interface. On a node that
 * had that pod, a placeholder holds them back until Multus writes its file over it or before it.
 */
function bootUnit(folders: CniFolders): string {
  const [preferred, list] = configFiles(folders);
  return `[Unit]
Description=Hold pods back until Multus has started
Before=${KUBELET_UNIT} ${K3S_SERVER_UNIT} ${K3S_AGENT_UNIT}
ConditionPathExistsGlob=/var/log/pods/${NAMESPACE}_${DAEMON_SET}-*
ConditionPathExists=${kubeconfigIn(folders)}
ConditionPathExists=!${preferred}
ConditionPathExists=!${list}

[Service]
Type=oneshot
ExecStart=${unitCommandLine(["/bin/sh", "-c", 'echo "$1" >"$2"', "sh", JSON.stringify(PLACEHOLDER), list])}

[Install]
WantedBy=multi-user.target
`;
}

/**
 * A pod that was killed, or whose node was off, leaves the file, and no pod starts on a node that has it without Multus.
 * This unit stops when Multus leaves the plan, and then deletes the file. It leaves a running pod's file alone, as that
 * pod would not write it again if the run were reverted.
 */
function cleanupUnit(folders: CniFolders): string {
  const script = 'grep -qsx thin_entrypoint /proc/[0-9]*/comm || rm -f "$@"';
  return `[Unit]
Description=Delete the CNI file of a Multus that has gone

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
ExecStop=${unitCommandLine(["/bin/sh", "-c", script, "sh", ...configFiles(folders)])}

[Install]
WantedBy=multi-user.target
`;
}
