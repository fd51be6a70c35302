import { kubernetesOf } from "../../plan/model/cluster.ts";
import { preferredRelease } from "../../plan/model/releases.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { formatVersion } from "../../shared/values/version.ts";
import type { Artifact } from "../core/artifact.ts";
import { fileStep, serviceStep, step } from "../core/steps.ts";
import { archOfNode, blobOf, type Surveyed, setsUpKubernetes, type Target } from "../core/target.ts";
import { programPackageSteps } from "../host/packages.ts";

const DEFAULT_CNI_VERSION = "v1.7.1";
const CNI_FOLDER = "/opt/cni/bin";
const CNI_STEP = `archive:${CNI_FOLDER}`;

const RELOAD_UNIT = "kkctl-unmanaged-devices.service";

// A restart of NetworkManager could cut the node off, so a unit of kkctl's has it reload.
const RELOAD_UNIT_FILE = `[Unit]
Description=Have NetworkManager leave the Kubernetes pod network alone
After=NetworkManager.service

[Service]
Type=oneshot
ExecStart=/usr/bin/env systemctl try-reload-or-restart NetworkManager.service
RemainAfterExit=yes

[Install]
WantedBy=multi-user.target
`;

/** Steps that install the programs that Kubernetes needs on a host, and turn swap off. */
export function prerequisiteSteps(target: Target): Step[] {
  const keepsSwap = kubernetesOf(target.plan).kubelet.config.failSwapOn === false;
  const swap = keepsSwap ? [] : [step("swap", { case: "swapOff", value: {} })];
  // A distribution brings these programs for its own plugin, and for no other.
  if (target.plan.network.setUpBy === "distribution") return swap;
  return [...programPackageSteps(target, ["conntrack", "iptables", "ip"]), ...swap];
}

export function cniBinDir(surveyed: Surveyed): string {
  return existingFolder(surveyed) ?? CNI_FOLDER;
}

export function cniArtifacts(surveyed: Surveyed): Artifact[] {
  const { plan } = surveyed;
  if (!setsUpKubernetes(surveyed) || plan.network.setUpBy === "distribution" || existingFolder(surveyed)) return [];
  const chosen = plan.spec.kubernetes?.network.cniVersion ?? preferredRelease(plan.spec, "cni");
  const version = chosen ? formatVersion(chosen) : DEFAULT_CNI_VERSION;
  const file = `cni-plugins-linux-${archOfNode(surveyed)}-${version}.tgz`;
  const key = `github.com/containernetworking/plugins/releases/download/${version}/${file}`;
  return [{ key, checksumKey: `${key}.sha256` }];
}

/** What every network plugin needs of the node: the reference plugins, and to be left alone by NetworkManager. */
export function cniSteps(target: Target): Step[] {
  const plugins = cniArtifacts(target).map(({ key }) =>
    step(CNI_STEP, { case: "archive", value: { blob: blobOf(target, key), destination: CNI_FOLDER } }),
  );
  return [...plugins, ...networkManagerSteps(target)];
}

/** The folder of plugins that the node brought itself, unless kkctl is to install them. */
function existingFolder({ plan, facts }: Surveyed): string | undefined {
  const network = plan.spec.kubernetes?.network;
  if (network?.cniVersion || facts.owned.includes(CNI_STEP)) return undefined;
  // A plugin that runs in pods puts its own programs in the standard folder.
  const anyWillDo = plan.network.setUpBy === "nodes" && !plan.builtInAddons.some((addon) => addon.addsCniPrograms);
  return facts.kubernetes?.cniPluginDirs.find((folder) => anyWillDo || folder === CNI_FOLDER);
}

/** Keeps NetworkManager, where the node has it, from putting its own profiles on the pod network's interfaces. */
function networkManagerSteps({ plan, facts }: Target): Step[] {
  const { interfaces } = plan.network;
  if (interfaces.length === 0 || !facts.host?.programs.NetworkManager) return [];
  // `unmanaged-devices` is one list for the whole host, and would replace the distribution's or the operator's.
  const settings = `[device-kkctl]\nmatch-device=${interfaces.map((name) => `interface-name:${name}`).join(";")}\nmanaged=0\n`;
  return [
    fileStep("/etc/NetworkManager/conf.d/kkctl.conf", settings, { restart: [RELOAD_UNIT] }),
    fileStep(`/etc/systemd/system/${RELOAD_UNIT}`, RELOAD_UNIT_FILE),
    serviceStep(RELOAD_UNIT, true),
  ];
}
