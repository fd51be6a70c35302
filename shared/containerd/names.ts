import { atLeast, type Version } from "../values/version.ts";

export const CONTAINERD_UNIT = "containerd.service";
export const CONTAINERD_SOCKET = "/run/containerd/containerd.sock";
export const CRI_ENDPOINT = `unix://${CONTAINERD_SOCKET}`;
export const CONFIG_FILE = "/etc/containerd/config.toml";
export const HOSTS_FOLDER = "/etc/containerd/certs.d";
export const DROP_IN_FOLDER = `/etc/systemd/system/${CONTAINERD_UNIT}.d`;
export const PROXY_DROP_IN = `${DROP_IN_FOLDER}/kkctl-proxy.conf`;
/** The id of the step that unpacks an upstream release. */
export const RELEASE_STEP = "archive:containerd";
/** The id of the step that writes config.toml. */
export const CONFIG_STEP = "containerd";
/** The folder under certs.d for registries that have none of their own. */
export const DEFAULT_FOLDER = "_default";

export const CRI = "io.containerd.grpc.v1.cri";
/** From configuration version 3, most of the CRI plugin's settings belong to these two. */
export const CRI_IMAGES = "io.containerd.cri.v1.images";
export const CRI_RUNTIME = "io.containerd.cri.v1.runtime";

/**
 * The release to assume on a host that has yet to get its package. Every release reads the config.toml that this one
 * gets.
 */
export const ASSUMED_RELEASE = "1.7.0";

export function isSupportedContainerd(version: Version): boolean {
  return atLeast(version, 1, 6);
}

/** Whether stopping a unit with this KillMode leaves its containers running. */
export function sparesContainers(killMode: string): boolean {
  return killMode === "process" || killMode === "none";
}

/** Where kkctl puts the programs that it takes from their publishers. */
export const UPSTREAM_CONTAINERD = "/usr/local/bin/containerd";
export const UPSTREAM_RUNC = "/usr/local/sbin/runc";
