import type { Check } from "./check.ts";
import { contentOrSource, selectorsNameNodes, uniqueEntries, uniqueFilePaths } from "./host-settings.ts";
import {
  clusterHasControlPlane,
  controlPlaneHasCluster,
  uniqueAddresses,
  uniqueInternalAddresses,
  uniqueNodeNames,
  uniqueTaints,
} from "./nodes.ts";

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
  uniqueFilePaths,
  uniqueEntries,
  selectorsNameNodes,

  // Registries

  // Kubernetes
];
