import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import { hasFeature } from "../../../shared/agent-features.ts";
import { RELEASE_STEP } from "../../../shared/containerd/names.ts";
import { type ProblemInit, problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast, bareVersion, formatVersion, parseVersion } from "../../../shared/values/version.ts";
import { type Artifact, chosenOf } from "../../core/artifact.ts";
import type { Plan } from "../../core/plan.ts";
import { hasJoined, setsUpKubernetes, type Target } from "../../core/target.ts";
import { crictlArtifact, crictlSteps, getsKubernetes, isCrictlStep } from "./crictl.ts";
import { containerdRelease, installationOf, upstreamReleases } from "./install.ts";
import { FORMER_RUNC, incompatibilityOf } from "./releases.ts";

/** From 2.1 the dynamic build is linked on glibc 2.35, and uses symbols up to this version. */
const DYNAMIC_GLIBC = "2.34";

/** What is wrong with the containerd, runc and crictl that a node has or would get. */
export function runtimeProblems(target: Target): Problem[] {
  return [kubernetesFit, dynamicBuild, formerRunc, unguardedDowngrade, existingIsOurs, missingCrictl]
    .flatMap((check) => check(target) ?? [])
    .map((found) => problem({ ...found, nodes: [target.node.name] }));
}

/**
 * Refuses a `containerd.version` that the plan's Kubernetes cannot run on. It is not among the checks that parse a
 * plan, as a stored plan must still open.
 */
export function namedReleaseProblems(plan: Plan): Problem[] {
  const named = plan.spec.containerd?.version;
  const incompatibility = named && incompatibilityOf(named, plan);
  if (!incompatibility?.fatal) return [];
  const [remedy, source] = [`Use containerd ${incompatibility.fitting}.`, plan.locate("containerd", "version")];
  return [problem({ code: "plan-invalid", message: incompatibility.message, remedy, source })];
}

function kubernetesFit(target: Target): ProblemInit | undefined {
  const { plan, facts } = target;
  const { source } = installationOf(target);
  const incompatibility =
    (source === "upstream" || facts.containerd) && incompatibilityOf(containerdRelease(target), plan);
  if (!incompatibility) return undefined;
  const own = `Upgrade the node's containerd to ${incompatibility.fitting}`;
  const named = `\`containerd.version\` to a release of ${incompatibility.fitting}`;
  return {
    code: "host-unsupported",
    message: incompatibility.message,
    remedy: !setsUpKubernetes(target)
      ? `${own}.`
      : source === "upstream"
        ? `Set ${named}.`
        : `Give the node containerd ${incompatibility.fitting}, or set \`containerd.source: upstream\` and ${named}.`,
    source: plan.locate("containerd", "version"),
    warning: !incompatibility.fatal || !getsKubernetes(target),
  };
}

function dynamicBuild(target: Target): ProblemInit | undefined {
  const wanted = upstreamReleases(target)?.containerd;
  const glibc = target.facts.host?.glibcVersion;
  if (!wanted || !glibc || !fellBack(wanted, target) || !atLeast(containerdRelease(target), 2, 1)) return undefined;
  if (glibc.localeCompare(DYNAMIC_GLIBC, "en", { numeric: true }) >= 0) return undefined;
  const name = `containerd ${bareVersion(containerdRelease(target))}`;
  return {
    code: "host-unsupported",
    message: `the downloads have only the dynamic build of ${name}, which needs glibc ${DYNAMIC_GLIBC}, and the node has ${glibc}`,
    remedy: adding(wanted),
  };
}

function formerRunc(target: Target): ProblemInit | undefined {
  const wanted = upstreamReleases(target)?.runc;
  if (!wanted || !fellBack(wanted, target)) return undefined;
  const message = `the downloads lack the default runc, so the node gets ${FORMER_RUNC}, which has known faults`;
  const remedy = `${adding(wanted)} For a node that has ${FORMER_RUNC} by then, also set \`containerd.runcVersion\`.`;
  return { code: "download-failed", message, remedy, warning: true };
}

/** Refuses a change of containerd that could lose containers, unless the agent can judge that itself. */
function unguardedDowngrade(target: Target): ProblemInit | undefined {
  const present = target.facts.containerd?.version;
  if (!present || hasFeature(target.facts, "containerd-downgrade-guard")) return undefined;
  const goesBack = atLeast(parseVersion(present), 2, 0) && !atLeast(containerdRelease(target), 2, 0);
  const givesUp = target.facts.owned.includes(RELEASE_STEP) && installationOf(target).source !== "upstream";
  if (!goesBack && !givesUp) return undefined;
  const loss = goesBack
    ? "containerd 1.x kills or loses the containers that 2.x started"
    : "a package's containerd loses the containers that kkctl's started";
  return {
    code: "change-refused",
    message: `${loss}, and the node's agent cannot tell if any run`,
    remedy: "Keep the present containerd, or run `kkctl agent upgrade PLAN` and apply again.",
    source: target.plan.locate("containerd", "version"),
  };
}

function existingIsOurs(target: Target): ProblemInit | undefined {
  const { plan, facts } = target;
  if (plan.spec.containerd?.source !== "existing" || !facts.owned.includes(RELEASE_STEP)) return undefined;
  return {
    code: "change-refused",
    message: "the node's existing containerd is the one that kkctl installed, and it keeps that",
    remedy: "To go back to the distribution's, set `containerd.source: package`.",
    source: plan.locate("containerd", "source"),
    warning: true,
  };
}

export function missingCrictl(target: Target): ProblemInit | undefined {
  const { plan, node, facts } = target;
  if (!setsUpKubernetes(target) || !isControlPlane(node) || !hasJoined(target)) return undefined;
  const { version } = kubernetesOf(plan);
  if (atLeast(version, 1, 31) || !getsKubernetes(target)) return undefined;
  if (facts.host?.programs.crictl || crictlSteps(target).some(isCrictlStep)) return undefined;
  return {
    code: "change-refused",
    message: `kubeadm ${formatVersion(version)} cannot upgrade a control plane that has no crictl, and the downloads lack it`,
    remedy: adding(crictlArtifact(target)),
    source: plan.locate("kubernetes", "version"),
  };
}

function fellBack(wanted: Artifact, { resolved }: Target): boolean {
  return chosenOf(wanted, resolved.blobs) !== wanted;
}

function adding({ key, checksumKey }: Artifact): string {
  return `Add https://${key} and https://${checksumKey} to the downloads, or export a new bundle.`;
}
