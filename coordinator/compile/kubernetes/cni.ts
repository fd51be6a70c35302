import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import { isAdopted } from "../adoption/scope.ts";
import type { Artifact } from "../artifact.ts";
import { hasOwnFlannel } from "../k3s/scope.ts";
import { networkManagerSteps } from "../networks/network-manager.ts";
import { step } from "../steps.ts";
import { archOfNode, blobOf, inCluster, type Surveyed, type Target } from "../target.ts";

const DEFAULT_VERSION = "v1.7.1";
const STANDARD_FOLDER = "/opt/cni/bin";
const STEP_ID = `archive:${STANDARD_FOLDER}`;

/** The folder of plugins that the node brought itself, unless kkctl is to install them. */
function existingFolder({ plan, facts }: Surveyed): string | undefined {
  const network = plan.spec.kubernetes?.network;
  if (network?.cniVersion || facts.owned.includes(STEP_ID)) return undefined;
  // Network plugins other than the bridge put their own programs in the standard folder.
  return facts.kubernetes?.cniPluginDirs.find((folder) => network?.plugin === "bridge" || folder === STANDARD_FOLDER);
}

export function cniBinDir(surveyed: Surveyed): string {
  return existingFolder(surveyed) ?? STANDARD_FOLDER;
}

export function cniArtifacts(surveyed: Surveyed): Artifact[] {
  const { plan, node } = surveyed;
  if (!inCluster(plan, node) || isAdopted(surveyed) || hasOwnFlannel(plan.spec) || existingFolder(surveyed)) return [];
  const chosen = plan.spec.kubernetes?.network.cniVersion;
  const version = chosen ? formatVersion(chosen) : DEFAULT_VERSION;
  const file = `cni-plugins-linux-${archOfNode(surveyed)}-${version}.tgz`;
  const key = `github.com/containernetworking/plugins/releases/download/${version}/${file}`;
  return [{ key, checksumKey: `${key}.sha256` }];
}

/** What every network plugin needs of the node: the reference plugins, and to be left alone by NetworkManager. */
export function cniSteps(target: Target): Step[] {
  const plugins = cniArtifacts(target).map(({ key }) =>
    step(STEP_ID, { case: "archive", value: { blob: blobOf(target, key), destination: STANDARD_FOLDER } }),
  );
  return [...plugins, ...networkManagerSteps(target)];
}
