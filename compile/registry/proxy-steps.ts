import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { environmentFile, unitQuoted } from "../core/encoding.ts";
import { fileStep } from "../core/steps.ts";
import type { Target } from "../core/target.ts";
import { proxyEnvironment } from "./network.ts";

/** Where a runtime's unit gets the plan's proxy from. */
interface ProxyFiles {
  readonly dropIn: string;
  /** The file for variables that hold a login. */
  readonly secretFile: string;
  readonly restart?: string[];
}

export function proxySteps(target: Target, { dropIn: path, secretFile, restart }: ProxyFiles): Step[] {
  const { plan } = target;
  const variables = Object.entries(proxyEnvironment(target));
  if (variables.length === 0) return [];
  const options = { restart, source: plan.locate("proxy") };
  const dropIn = (lines: string[]): Step => fileStep(path, `[Service]\n${lines.join("\n")}\n`, options);
  if (!plan.spec.proxy?.http?.username && !plan.spec.proxy?.https?.username) {
    return [
      dropIn(variables.map(([name, value]) => `Environment=${unitQuoted(`${name}=${value}`).replaceAll("%", "%%")}`)),
    ];
  }
  // Any user can read a unit's Environment with `systemctl show`.
  const file = environmentFile(proxyEnvironment(target));
  return [fileStep(secretFile, file, { ...options, sensitive: true }), dropIn([`EnvironmentFile=${secretFile}`])];
}
