import { harmToAgent, pathOf } from "../../shared/agent-paths.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { agentFolder } from "../care/folder.ts";
import type { Host } from "../host/host.ts";

/** What only the node's links can show: two paths that are one file, and a path that is the agent's or the kernel's. */
export async function pathConflicts(steps: readonly Step[], host: Host): Promise<Problem[]> {
  const problems: Problem[] = [];
  const writers = new Map<string, Step>();
  for (const step of steps) {
    const path = pathOf(step.kind);
    // A path that cannot be resolved is reported by its own step.
    const real = path && (await host.realPath(path).catch(() => undefined));
    const earlier = real ? writers.get(real) : undefined;
    const advice = harmToAgent(step, real, agentFolder()) ?? ofKernel(real) ?? (earlier && clash(earlier, step));
    if (advice)
      problems.push(
        problem({ code: "path-conflict", ...advice, step: step.id, source: step.source ?? earlier?.source }),
      );
    if (real) writers.set(real, step);
  }
  return problems;
}

function ofKernel(path = ""): { message: string; remedy: string } | undefined {
  if (!/^\/(proc|sys)\//.test(path)) return undefined;
  return {
    message: `${path} is the kernel's, and cannot be replaced as a file can`,
    remedy: "Use `sysctls` for a setting in /proc/sys, and a unit or a hook for any other.",
  };
}

function clash({ kind: first }: Step, { kind: second }: Step): { message: string; remedy: string } | undefined {
  const apart = first.case === "block" && second.case === "block" && first.value.marker !== second.value.marker;
  if (apart || pathOf(first) === pathOf(second)) return undefined;
  return {
    message: `${pathOf(first)} and ${pathOf(second)} are one file on the node, through a symbolic link`,
    remedy: "Keep one of the two entries.",
  };
}
