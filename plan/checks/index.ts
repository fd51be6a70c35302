import { pluginCanNameImages, pluginManifestFits, pluginSettingsFit } from "../../compile/addons/networks/checks.ts";
import {
  distributionMatches,
  k3sCanExpress,
  k3sCanNameImages,
  k3sKeysAreFree,
} from "../../compile/distributions/k3s/checks.ts";
import {
  kubeadmCanNameImages,
  passThroughFits,
  versionIsSupported,
} from "../../compile/distributions/kubeadm/checks.ts";
import { uniqueImageNames } from "../../compile/images/checks.ts";
import { containerdConfigFits, containerdSourceFits } from "../../compile/runtimes/containerd/checks.ts";
import {
  addonsHaveCluster,
  addonsHaveOneSource,
  addonTextsAreYaml,
  chartsAreNamed,
  helmIsSupported,
  uniqueAddonNames,
} from "./addons.ts";
import { distributionsAreClear, ownRegistryIsDescribed } from "./bundle.ts";
import type { Check } from "./check.ts";
import {
  blocksHaveNoMarkers,
  blocksLeaveAccessAlone,
  contentOrSource,
  selectorsNameNodes,
  uniqueEntries,
  uniqueFilePaths,
} from "./host-settings.ts";
import {
  endpointHasServer,
  etcdHasOnePlace,
  kubeletHasOwnFolder,
  kubeVipHasAddress,
  nodesSuitCluster,
  rangesHaveRoom,
  rangesPair,
} from "./kubernetes.ts";
import {
  clusterHasControlPlane,
  controlPlaneHasCluster,
  uniqueAddresses,
  uniqueInternalAddresses,
  uniqueNodeNames,
  uniqueTaints,
} from "./nodes.ts";
import {
  mirrorKeysNameRegistries,
  oneSchemePerHost,
  readOnlyRegistryIsForeign,
  registrySettingsAgree,
  renamingHasRegistry,
  uniqueRegistries,
} from "./registries.ts";

export const checks: readonly Check[] = [
  // Nodes
  uniqueNodeNames,
  uniqueAddresses,
  uniqueInternalAddresses,
  uniqueTaints,
  clusterHasControlPlane,
  controlPlaneHasCluster,

  // Host settings
  contentOrSource,
  blocksHaveNoMarkers,
  blocksLeaveAccessAlone,
  uniqueFilePaths,
  uniqueEntries,
  selectorsNameNodes,

  // Add-ons and networks
  addonsHaveCluster,
  uniqueAddonNames,
  addonsHaveOneSource,
  chartsAreNamed,
  addonTextsAreYaml,
  helmIsSupported,
  pluginSettingsFit,
  pluginManifestFits,
  pluginCanNameImages,
  kubeVipHasAddress,

  // Registries
  registrySettingsAgree,
  uniqueRegistries,
  oneSchemePerHost,
  mirrorKeysNameRegistries,
  renamingHasRegistry,
  readOnlyRegistryIsForeign,
  uniqueImageNames,
  kubeadmCanNameImages,
  containerdSourceFits,
  containerdConfigFits,
  ownRegistryIsDescribed,
  distributionsAreClear,

  // Kubernetes
  versionIsSupported,
  rangesPair,
  rangesHaveRoom,
  etcdHasOnePlace,
  nodesSuitCluster,
  endpointHasServer,
  kubeletHasOwnFolder,
  passThroughFits,

  // k3s
  distributionMatches,
  k3sCanExpress,
  k3sKeysAreFree,
  k3sCanNameImages,
];
