import { atLeast, bareVersion, formatVersion, type Version } from "../../../shared/values/version.ts";
import type { Plan } from "../../plan/plan.ts";

export interface Misfit {
  /** The kubelet would not start. Otherwise the pair is merely untested. */
  readonly fatal: boolean;
  readonly message: string;
  /** The releases that would fit, such as `2.2 or later`. */
  readonly fitting: string;
}

/** Why a release of containerd does not go with the plan's Kubernetes, by containerd's own table of support. */
export function misfitOf(release: Version, { spec }: Plan): Misfit | undefined {
  const kubernetes = spec.kubernetes?.version;
  if (!kubernetes) return undefined;
  const [runtime, kubelet] = [`containerd ${bareVersion(release)}`, `Kubernetes ${formatVersion(kubernetes)}`];
  const second = atLeast(release, 2, 0);
  if (second && !atLeast(kubernetes, 1, 23)) {
    return { fatal: true, message: `${runtime} lacks the interface that ${kubelet} speaks`, fitting: "1.7" };
  }
  if (!second && atLeast(kubernetes, 1, 38)) {
    const message = `${runtime} cannot report its cgroup driver, and the kubelet of ${kubelet} does not start without that`;
    return { fatal: true, message, fitting: "2.3 or later" };
  }
  const untested = { fatal: false, message: `${runtime} is not supported with ${kubelet}` };
  if (atLeast(kubernetes, 1, 36) && !atLeast(release, 2, 2)) return { ...untested, fitting: "2.2 or later" };
  if (atLeast(kubernetes, 1, 35) && !atLeast(release, 1, 7)) return { ...untested, fitting: "1.7 or later" };
  return undefined;
}
