import { kubernetesOf } from "../../plan/model/cluster.ts";
import { inCluster, isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast, compareVersions, formatVersion, parseVersion, type Version } from "../../shared/values/version.ts";
import type { Plan } from "../core/plan.ts";
import type { Surveyed } from "../core/target.ts";

/** Refuses a downgrade of Kubernetes, and an upgrade that skips a minor version. */
export function versionRefusals(plan: Plan, members: readonly Surveyed[]): Problem[] {
  return members.flatMap((member) => {
    const refusal = refusalFor(kubernetesOf(plan).version, member);
    const source = plan.locate("kubernetes", "version");
    return refusal ? [problem({ code: "change-refused", ...refusal, nodes: [member.node.name], source })] : [];
  });
}

/** Refuses a partial run that would leave a kubelet newer than an API server, or too far behind one. */
export function partialUpgradeRefusals(
  plan: Plan,
  members: readonly Surveyed[],
  leftOut: ReadonlySet<string>,
): Problem[] {
  const wanted = kubernetesOf(plan).version;
  const obstacles = members.filter(({ node, facts: { kubernetes } }) => {
    if (!leftOut.has(node.name) || !kubernetes?.kubeletVersion) return false;
    if (isControlPlane(node)) return kubernetes.apiServerVersion !== formatVersion(wanted);
    return isTooOld(parseVersion(kubernetes.kubeletVersion), wanted);
  });
  if (obstacles.length === 0) return [];
  return [
    problem({
      code: "change-refused",
      message: `going to ${formatVersion(wanted)} without these nodes would break the version skew rules`,
      remedy: "Include them in --limit: control planes go first.",
      nodes: obstacles.map(({ node }) => node.name),
    }),
  ];
}

/** Refuses an upgrade that would leave an unreachable node too old, judging by the last revision that it reached. */
export function absentNodeRefusals(
  plan: Plan,
  absent: readonly PlanNode[],
  reached: ReadonlyMap<string, Plan> | undefined,
): Problem[] {
  const wanted = kubernetesOf(plan).version;
  const nodes = absent
    .filter((node) => {
      const version = reached?.get(node.name)?.spec.kubernetes?.version;
      return inCluster(plan, node) && version !== undefined && isTooOld(version, wanted);
    })
    .map(({ name }) => name);
  if (nodes.length === 0) return [];
  const message = `the node does not answer, and its kubelet would be too old for ${formatVersion(wanted)}`;
  const remedy = "Bring it back, or take it out of the plan and apply with --remove-node.";
  return [problem({ code: "change-refused", message, remedy, nodes })];
}

function refusalFor(wanted: Version, { node, facts }: Surveyed): { message: string; remedy: string } | undefined {
  const running = [facts.kubernetes?.kubeletVersion, facts.kubernetes?.apiServerVersion]
    .flatMap((text) => (text ? [parseVersion(text)] : []))
    .sort(compareVersions);
  const [oldest, newest] = [running[0], running.at(-1)];
  if (!oldest || !newest) return undefined;
  if (compareVersions(wanted, newest) < 0) {
    return {
      message: `${formatVersion(wanted)} is a downgrade from ${formatVersion(newest)}`,
      remedy: `Set ${formatVersion(newest)} or later. To go back, build a cluster of the older version and move the workloads.`,
    };
  }
  // A worker that missed an upgrade can catch up in one go, as only its kubelet changes.
  if (!isControlPlane(node)) return undefined;
  if (wanted.minor > oldest.minor + 1) {
    const between = Array.from({ length: wanted.minor - oldest.minor - 1 }, (_, index) => oldest.minor + index + 1);
    return {
      message: `${formatVersion(wanted)} skips a minor version from ${formatVersion(oldest)}`,
      remedy: `Apply ${[...between.map((minor) => `v1.${minor}.x`), formatVersion(wanted)].join(", then ")}.`,
    };
  }
  return undefined;
}

function isTooOld(kubelet: Version, apiServer: Version): boolean {
  return apiServer.minor - kubelet.minor > (atLeast(apiServer, 1, 28) ? 3 : 2);
}
