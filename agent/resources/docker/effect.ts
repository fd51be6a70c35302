import { sameValue, stringsAt, type Table } from "../../../shared/containerd/tables.ts";
import { DOCKER_DATA } from "../../../shared/docker/names.ts";
import type { ReadContext } from "../../host/host.ts";
import { askDocker, type DockerInfo } from "../../system/docker.ts";

/** The keys that a reload takes up, each with the value that stands for its absence. */
export const RELOADED: Table = { "registry-mirrors": [], "insecure-registries": [], "live-restore": false };

/** The keys of the default bridge, which a daemon that starts beside running containers leaves as it was. */
export const BRIDGE_KEYS = [
  "bip",
  "bip6",
  "bridge",
  "default-gateway",
  "default-gateway-v6",
  "fixed-cidr",
  "fixed-cidr-v6",
  "icc",
  "ip",
  "ip-masq",
  "ipv6",
  "mtu",
];

/** One key as the running daemon has it, and as the file has it. */
type Reading = readonly [running: unknown, written: unknown];
type Reader = (info: DockerInfo, file: Table, context: ReadContext) => Reading | Promise<Reading>;

/** The keys of which the daemon tells what it uses. */
const READERS: Readonly<Partial<Record<string, Reader>>> = {
  "registry-mirrors": ({ RegistryConfig }, file) => {
    const plain = (urls: readonly string[]): string[] => [...new Set(urls.map((url) => url.replace(/\/$/, "")))];
    return [plain(RegistryConfig.Mirrors ?? []), plain(stringsAt(file, ["registry-mirrors"]))];
  },
  "insecure-registries": ({ RegistryConfig }, file) => {
    const running = Object.entries(RegistryConfig.IndexConfigs).flatMap(([name, { Secure }]) => (Secure ? [] : name));
    const names = stringsAt(file, ["insecure-registries"]).map((name) => name.replace(/^https?:\/\//i, ""));
    // Docker lists ranges of addresses apart, and never takes its own Hub for insecure.
    return [running.sort(), [...new Set(names.filter((name) => !name.includes("/") && name !== "docker.io"))].sort()];
  },
  "live-restore": (info, file) => [info.LiveRestoreEnabled, file["live-restore"] ?? false],
  "data-root": async (info, file, { host }) => [
    await host.realPath(info.DockerRootDir),
    await host.realPath(String(file["data-root"] ?? DOCKER_DATA)),
  ],
  "exec-opts": (info, file) => [
    info.CgroupDriver,
    stringsAt(file, ["exec-opts"]).findLast(isCgroupOption)?.split("=")[1]?.trim(),
  ],
  "log-driver": (info, file) => [info.LoggingDriver, file["log-driver"]],
  "storage-driver": (info, file) => [info.Driver, file["storage-driver"]],
  "default-runtime": (info, file) => [info.DefaultRuntime, file["default-runtime"]],
  bip: async (_, file, { signal }) => {
    type Network = { IPAM: { Config: { Gateway?: string }[] | null } };
    const bridge = await askDocker<Network>("/networks/bridge", signal);
    return [bridge?.IPAM.Config?.[0]?.Gateway, file.bip && String(file.bip).split("/")[0]];
  },
};

/** A key whose value in the running daemon is not the file's. */
export interface Unmet {
  readonly key: string;
  readonly running: string;
}

export function isCgroupOption(option: unknown): boolean {
  return String(option).trim().startsWith("native.cgroupdriver");
}

/** Whether the daemon keeps its images and containers in containerd's store, apart from those of its own. */
export function usesContainerdStore({ DriverStatus }: DockerInfo): boolean {
  return (DriverStatus ?? []).flat().includes("io.containerd.snapshotter.v1");
}

/** Asks the daemon about these keys. `unknown` are those of which it does not tell, or whose default is its own choice. */
export async function compareRunning(
  keys: readonly string[],
  file: Table,
  info: DockerInfo,
  context: ReadContext,
): Promise<{ readonly unmet: Unmet[]; readonly unknown: string[] }> {
  const found = { unmet: [] as Unmet[], unknown: [] as string[] };
  for (const key of keys) {
    const [running, written] = (await READERS[key]?.(info, file, context)) ?? [];
    if (written === undefined) found.unknown.push(key);
    else if (!sameValue(running, written)) found.unmet.push({ key, running: JSON.stringify(running ?? null) });
  }
  return found;
}
