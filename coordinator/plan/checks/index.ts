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
import { containerdConfigFits, containerdSourceFits } from "./containerd.ts";
import { kubeletHasOwnFolder } from "./folders.ts";
import {
  blocksHaveNoMarkers,
  blocksLeaveAccessAlone,
  contentOrSource,
  selectorsNameNodes,
  uniqueEntries,
  uniqueFilePaths,
} from "./host-settings.ts";
import { kubeadmCanNameImages, readOnlyRegistryIsForeign, renamingHasRegistry, uniqueImageNames } from "./images.ts";
import { distributionMatches, k3sCanExpress, k3sCanNameImages, k3sKeysAreFree } from "./k3s.ts";
import {
  endpointHasServer,
  etcdHasOnePlace,
  nodesSuitCluster,
  passThroughFits,
  rangesHaveRoom,
  rangesPair,
  versionIsSupported,
} from "./kubernetes.ts";
import { kubeVipHasAddress, pluginCanNameImages, pluginManifestFits, pluginSettingsFit } from "./networks.ts";
import {
  clusterHasControlPlane,
  controlPlaneHasCluster,
  uniqueAddresses,
  uniqueInternalAddresses,
  uniqueNodeNames,
  uniqueTaints,
} from "./nodes.ts";
import { mirrorKeysNameRegistries, oneSchemePerHost, registrySettingsAgree, uniqueRegistries } from "./registries.ts";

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
