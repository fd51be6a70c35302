import { harmToAgent } from "../shared/agent-paths.ts";
import { CONFIG_FILE } from "../shared/containerd/names.ts";
import { dropInOf } from "../shared/drop-ins.ts";
import { KkError, problem } from "../shared/errors.ts";
import type { Step } from "../shared/gen/kkctl/v1/step_pb.ts";

const STATIC_POD = /^\/etc\/kubernetes\/manifests\/(etcd|kube-(apiserver|controller-manager|scheduler))\.yaml$/;

/** Of two steps that want different things in one place, the later would win in silence, at every apply. */
export function refuseRivals(given: readonly Step[], all: readonly Step[]): void {
  const own = all.filter((step) => !given.includes(step));
  const problems = given.flatMap((step) => {
    const advice = harmToAgent(step) ?? own.map((other) => rivalry(step, other)).find(Boolean);
    return advice ? [problem({ code: "plan-invalid", ...advice, source: step.source })] : [];
  });
  if (problems.length > 0) throw new KkError(problems);
}

function rivalry({ kind }: Step, { kind: own }: Step): { message: string; remedy: string } | undefined {
  if (kind.case === "service" && own.case === "service" && kind.value.unit === own.value.unit) {
    const differs = (field: "enabled" | "running"): boolean =>
      (own.value[field] ?? kind.value[field]) !== kind.value[field];
    if (!differs("enabled") && !differs("running")) return undefined;
    return { message: `kkctl manages ${own.value.unit} itself, and needs it otherwise`, remedy: "Remove this entry." };
  }
  const path = pathOf(kind);
  const shared = own.case === "controlPlane" ? STATIC_POD.test(path ?? "") : path === pathOf(own);
  if (path === undefined || !shared || (kind.case === "block" && own.case === "block")) return undefined;
  return {
    message: `kkctl writes ${path} itself, from other fields of the plan`,
    remedy:
      own.case === "block" ? "Give only your own lines, with `block: true`." : "Remove this entry, and use those.",
  };
}

function pathOf(kind: Step["kind"]): string | undefined {
  switch (kind.case) {
    case "file":
    case "block":
      return kind.value.path;
    case "containerd":
      return CONFIG_FILE;
    default:
      return dropInOf(kind)?.path;
  }
}
