import type { Component } from "../../../shared/kubeadm.ts";
import { required } from "../required.ts";
import { documentOf } from "./run.ts";

/** The fields of kubeadm's ClusterConfiguration that the agent looks at. */
export interface ClusterConfiguration {
  readonly kubernetesVersion: string;
  readonly controlPlaneEndpoint?: string;
  readonly imageRepository?: string;
  readonly networking?: object;
  readonly featureGates?: object;
  readonly dns?: object;
  readonly etcd?: { local?: { dataDir?: string; imageTag?: string }; external?: object };
  readonly apiServer?: { certSANs?: string[] };
  readonly controllerManager?: object;
  readonly scheduler?: object;
}

export async function clusterConfigurationOf(config: string): Promise<ClusterConfiguration> {
  return required(await documentOf<ClusterConfiguration>(config, "ClusterConfiguration"), "a ClusterConfiguration");
}

/** All that goes into a component's manifest, for telling whether a change concerns it. */
export function settingsOf(component: Component, cluster: ClusterConfiguration): string {
  const { kubernetesVersion, imageRepository, networking, featureGates, etcd } = cluster;
  const common = [kubernetesVersion, imageRepository, networking, featureGates];
  const own: Record<Component, unknown> = {
    etcd: etcd?.local,
    "kube-apiserver": [common, { ...cluster.apiServer, certSANs: undefined }, etcd?.external],
    "kube-controller-manager": [common, cluster.controllerManager],
    "kube-scheduler": [common, cluster.scheduler],
  };
  return JSON.stringify(own[component] ?? null);
}
