import { CONTAINERD_UNIT, DROP_IN_FOLDER, PROXY_DROP_IN, sparesContainers } from "../../../shared/containerd/names.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { environmentFile, unitQuoted } from "../encoding.ts";
import { proxyEnvironment } from "../registry/index.ts";
import { fileStep } from "../steps.ts";
import type { Target } from "../target.ts";

const PROXY_FILE = "/etc/containerd/kkctl-proxy.env";

/** For a unit that would take its containers down with it. It needs only a reload of systemd. */
export function killModeSteps({ facts }: Target): Step[] {
  const dropIn = fileStep(`${DROP_IN_FOLDER}/kkctl-kill-mode.conf`, "[Service]\nKillMode=process\n");
  const found = facts.containerd?.killMode;
  return facts.owned.includes(dropIn.id) || (found && !sparesContainers(found)) ? [dropIn] : [];
}

export function proxySteps(target: Target): Step[] {
  const { plan } = target;
  const variables = Object.entries(proxyEnvironment(target));
  if (variables.length === 0) return [];
  const options = { restart: [CONTAINERD_UNIT], source: plan.locate("proxy") };
  const dropIn = (lines: string[]): Step => fileStep(PROXY_DROP_IN, `[Service]\n${lines.join("\n")}\n`, options);
  if (!plan.spec.proxy?.http?.username && !plan.spec.proxy?.https?.username) {
    return [
      dropIn(variables.map(([name, value]) => `Environment=${unitQuoted(`${name}=${value}`).replaceAll("%", "%%")}`)),
    ];
  }
  // Any user can read a unit's Environment with `systemctl show`.
  const file = environmentFile(proxyEnvironment(target));
  return [fileStep(PROXY_FILE, file, { ...options, sensitive: true }), dropIn([`EnvironmentFile=${PROXY_FILE}`])];
}
