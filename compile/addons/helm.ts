import { isControlPlane } from "../../plan/model/nodes.ts";
import { preferredRelease } from "../../plan/model/releases.ts";
import type { Spec } from "../../plan/schema/document.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import { KkError, problem } from "../../shared/errors.ts";
import type { Blob, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { atLeast, formatVersion, parseVersion, type Version } from "../../shared/values/version.ts";
import type { Artifact } from "../core/artifact.ts";
import type { BoundSpec } from "../core/plan.ts";
import { archOfNode, blobOf, type Surveyed, type Target } from "../core/target.ts";
import { plannedAddons } from "./planned.ts";

const DEFAULT_VERSION = parseVersion("v4.2.4");
/** The default of kkctl's first release, and so the only Helm in the bundles and mirrors that were made for it. */
const FORMER_DEFAULT = parseVersion("v3.19.0");

/** Versions of Helm, in the order of preference. */
type Choices = readonly [first: Version, second?: Version];

/** Helm's archive for a platform such as `linux-amd64`. */
export function helmArtifact(spec: Spec, platform: string): Artifact {
  return artifactOf(choicesOf(spec), platform);
}

export function usesHelm(plan: BoundSpec): boolean {
  return plan.spec.helm !== undefined || plannedAddons(plan).some(({ chart }) => chart);
}

/** Helm's archive if the node needs it. Every control plane does, as any of them may be the one that runs Helm. */
export function helmArtifacts(surveyed: Surveyed): Artifact[] {
  const { plan, node } = surveyed;
  return isControlPlane(node) && usesHelm(plan) ? [artifactOf(choicesOn(surveyed), platformOf(surveyed))] : [];
}

/** The Helm that the primary is sent, if the plan uses one. It refuses one that the primary's agent cannot run. */
export function helmOf(primary: Target): { version: Version; blob: Blob } | undefined {
  const { plan, node } = primary;
  if (!usesHelm(plan)) return undefined;
  const version = versionOn(primary);
  if (version.major === 3 || runsHelm4(primary)) return { version, blob: blobOf(primary, keyOn(primary, version)) };
  throw new KkError({
    code: "host-unsupported",
    message: `the agent of ${node.name} is too old to run Helm ${formatVersion(version)}`,
    remedy: "Run `kkctl agent upgrade PLAN`, or set helm.version to a release of Helm 3.",
    nodes: [node.name],
    source: plan.locate("helm", "version"),
  });
}

export function helmWarnings(primary: Target): Problem[] {
  const { plan } = primary;
  if (!usesHelm(plan)) return [];
  const [[wanted], version] = [choicesOn(primary), versionOn(primary)];
  const [name, advised] = [formatVersion(version), formatVersion(DEFAULT_VERSION)];
  if (version !== wanted) {
    const message = `Helm ${name} is used, as the downloads do not give ${keyOn(primary, wanted)}`;
    const remedy = `Add it and its .sha256sum, or export a new bundle. To stay with Helm 3, set helm.version to ${name}.`;
    return [problem({ code: "download-failed", message, remedy, source: plan.locate("downloads"), warning: true })];
  }
  if (!atLeast(version, 4, 2) || atLeast(version, 4, 2, 4)) return [];
  const message = `Helm ${name} can drop the last newline of a text in a chart, such as a key in a Secret`;
  const source = plan.locate("helm", "version");
  return [problem({ code: "addon-invalid", message, remedy: `Use ${advised} or later.`, source, warning: true })];
}

function choicesOf(spec: Spec): Choices {
  const chosen = spec.helm?.version ?? preferredRelease(spec, "helm");
  return chosen ? [chosen] : [DEFAULT_VERSION, FORMER_DEFAULT];
}

/**
 * The versions for one node. An old agent gets Helm 3 first. Helm 4 stays as its second choice, so that a refusal names
 * the agent and not a missing download.
 */
function choicesOn(surveyed: Surveyed): Choices {
  const [first, second] = choicesOf(surveyed.plan.spec);
  return second && !runsHelm4(surveyed) ? [second, first] : [first, second];
}

function versionOn(target: Target): Version {
  const choices = choicesOn(target);
  return choices.find((version) => version && target.resolved.blobs.has(keyOn(target, version))) ?? choices[0];
}

/** Whether the node's agent can run Helm 4. A node that has no agent yet will get one that can. */
function runsHelm4({ facts }: Surveyed): boolean {
  return !facts.agentVersion || hasFeature(facts, "helm-4");
}

function keyOn(surveyed: Surveyed, version: Version): string {
  return artifactOf([version], platformOf(surveyed)).key;
}

function platformOf(surveyed: Surveyed): string {
  return `linux-${archOfNode(surveyed)}`;
}

function artifactOf([version, second]: Choices, platform: string): Artifact {
  const key = `get.helm.sh/helm-${formatVersion(version)}-${platform}.tar.gz`;
  return { key, checksumKey: `${key}.sha256sum`, fallback: second && artifactOf([second], platform) };
}
