import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { preferredRelease } from "../../../plan/model/releases.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import type { Artifact } from "../../core/artifact.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import { criEndpoint } from "../../core/runtime.ts";
import { fileStep, step } from "../../core/steps.ts";
import { archOfNode, type Surveyed, selects, setsUpKubernetes, type Target } from "../../core/target.ts";

const STEP_ID = "archive:crictl";
const FOLDER = "/usr/local/bin";
const CONFIG = "/etc/crictl.yaml";

export function crictlArtifact(surveyed: Surveyed): Artifact {
  const { major, minor } = kubernetesOf(surveyed.plan).version;
  const preferred = preferredRelease(surveyed.plan.spec, "crictl");
  const version = preferred ? formatVersion(preferred) : `v${major}.${minor}.0`;
  const file = `crictl-${version}-linux-${archOfNode(surveyed)}.tar.gz`;
  const key = `github.com/kubernetes-sigs/cri-tools/releases/download/${version}/${file}`;
  return { key, checksumKey: `${key}.sha256`, optional: true };
}

export function crictlArtifacts(surveyed: Surveyed): Artifact[] {
  return getsCrictl(surveyed) ? [crictlArtifact(surveyed)] : [];
}

export function crictlSteps(target: Target): Step[] {
  if (!getsCrictl(target)) return [];
  const blob = target.resolved.blobs.get(crictlArtifact(target).key);
  if (!blob && !target.facts.owned.includes(STEP_ID)) return [];
  const source = target.plan.locate("kubernetes", "version");
  const endpoint = criEndpoint(target.plan.runtime);
  const config = yamlDocuments({ "runtime-endpoint": endpoint, "image-endpoint": endpoint });
  return [
    ...(blob ? [step(STEP_ID, { case: "archive", value: { blob, destination: FOLDER } }, { source })] : []),
    ...(planWrites(target, CONFIG) ? [] : [fileStep(CONFIG, config)]),
  ];
}

/** The ids to leave on a node though it has no step for them: it keeps its crictl where the downloads lack the next. */
export function keptCrictl(surveyed: Surveyed): string[] {
  return getsCrictl(surveyed) ? [STEP_ID] : [];
}

export function isCrictlStep({ id }: Step): boolean {
  return id === STEP_ID;
}

/** Whether the node joins or changes its version of Kubernetes in this run. */
export function getsKubernetes({ plan, facts: { kubernetes } }: Surveyed): boolean {
  const wanted = formatVersion(kubernetesOf(plan).version);
  return kubernetes?.kubeletVersion !== wanted || (kubernetes.apiServerVersion || wanted) !== wanted;
}

/**
 * Whether kkctl gives the node crictl. A node with none gets it when it joins or is upgraded, so that an unchanged plan
 * changes no running node.
 */
function getsCrictl(surveyed: Surveyed): boolean {
  const { facts } = surveyed;
  if (!setsUpKubernetes(surveyed)) return false;
  if (planWrites(surveyed, `${FOLDER}/crictl`)) return false;
  return facts.owned.includes(STEP_ID) || (!facts.host?.programs.crictl && getsKubernetes(surveyed));
}

function planWrites(surveyed: Surveyed, path: string): boolean {
  return surveyed.plan.spec.files.some((file) => file.path === path && selects(file.select, surveyed));
}
