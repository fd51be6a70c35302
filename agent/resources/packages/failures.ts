import { KkError, type ProblemInit } from "../../../shared/errors.ts";
import type { RunResult } from "../../host/host.ts";
import { commandFailed } from "../../host/programs.ts";
import { outputOf } from "./run-tool.ts";

const UNAVAILABLE =
  /Unable to locate package|has no installation candidate|Version '.*' for '.*' was not found|Unable to find a match|No match for argument|^No package .* available/m;
const CONFLICT =
  /remove is disabled|unmet dependencies|held broken packages|conflicts with|conflicting requests|--allowerasing/;

const KERNEL_MODULES = /^kernel(-[\w-]+)?-modules-extra-\d/;
const NOT_FOR_THIS_KERNEL =
  "The repositories do not have it for the running kernel. Run `dnf upgrade 'kernel*'` and reboot, or add one that keeps older packages.";

/** Undefined for a failure that has nothing to do with what the repositories offer. */
export function diagnose(output: string): Omit<ProblemInit, "message"> | undefined {
  if (UNAVAILABLE.test(output)) {
    return {
      code: "package-unavailable",
      remedy: "Check the name and version, and that the node can reach a repository that has the package.",
    };
  }
  if (!CONFLICT.test(output)) return undefined;
  return {
    code: "package-conflict",
    remedy: "kkctl removes nothing to make room. Remove or release the other package yourself, or change the plan.",
  };
}

/** `refresh` is quoted too if it went wrong, since a repository that is down looks like a missing package. */
export function installFailed(tool: string, names: readonly string[], result: RunResult, refresh?: RunResult): KkError {
  const refreshErrors = refresh?.stderr.match(/^[EW]: .*/gm) ?? [];
  const stderr = [...refreshErrors, result.stderr].join("\n");
  const failure = commandFailed([tool, "install", ...names], `exited with ${result.exitCode}`, { ...result, stderr });
  const diagnosis = diagnose(outputOf(result));
  if (!diagnosis) return failure;
  const forKernel = diagnosis.code === "package-unavailable" && names.every((name) => KERNEL_MODULES.test(name));
  return new KkError({ ...diagnosis, ...(forKernel && { remedy: NOT_FOR_THIS_KERNEL }), message: failure.message });
}

export function removalFailed(tool: string, names: readonly string[], result: RunResult): KkError {
  return new KkError({
    code: "package-conflict",
    message: `${tool} did not remove ${names.join(", ")}:\n${result.stderr.trim()}`,
    remedy: "Remove the packages that depend on them first, or leave out --purge.",
  });
}
