import { statfs } from "node:fs/promises";
import { availableParallelism, hostname, machine, networkInterfaces, release, totalmem } from "node:os";
import { dirname } from "node:path";
import { create } from "@bufbuild/protobuf";
import { glibcVersions } from "../../shared/agent-release.ts";
import { type HostFacts, HostFactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { archOf } from "../../shared/values/arch.ts";
import { agentFolder } from "../care/folder.ts";
import type { Host } from "../host/host.ts";
import { hostsTemplates, resolverFile } from "./name-resolution.ts";
import { obstacles } from "./obstacles.ts";
import { cgroupVersion, firewall, osRelease, packageManager, selinuxMode } from "./system.ts";

export interface FactsRequest {
  readonly programs: readonly string[];
  readonly folders: readonly string[];
}

/** That of this process, which keeps the one that it started with. */
let glibcVersion: string | undefined;

/** Every call of a run and every drift check asks for these, so no program is started to find them. */
export async function hostFacts(host: Host, request: FactsRequest): Promise<HostFacts> {
  const [os, machineId, memoryBytes, manager, cgroups, selinux, activeFirewall, resolvConf, templates, programs, free] =
    await Promise.all([
      osRelease(host),
      host.readText("/etc/machine-id"),
      totalMemory(request),
      packageManager(host),
      cgroupVersion(host),
      selinuxMode(host),
      firewall(host),
      resolverFile(host),
      hostsTemplates(host),
      lookUp(request.programs, (program) => host.which(program)),
      lookUp(request.folders, (folder) => freeBytes(host, folder)),
    ]);
  glibcVersion ??= glibcVersions().running ?? "";
  const interfaces = networkInterfaces();
  return create(HostFactsSchema, {
    ...os,
    // A node with many pods has a long table of mounts, which a drift check has no use for.
    ...(await obstacles(host, request.programs.length > 0)),
    agentFolder: agentFolder(),
    hostname: hostname(),
    machineId: machineId?.trim(),
    arch: hostArch(),
    kernel: release(),
    glibcVersion,
    cpus: availableParallelism(),
    memoryBytes,
    clockUnixMs: BigInt(Date.now()),
    packageManager: manager,
    addresses: Object.values(interfaces).flatMap((found = []) => found.flatMap(({ cidr }) => cidr ?? [])),
    interfaces: Object.fromEntries(
      Object.entries(interfaces).flatMap(([name, found = []]) =>
        // The label of a second address follows the interface's name after a colon.
        found.map(({ address }) => [address, name.replace(/:.*/, "")]),
      ),
    ),
    cgroupVersion: cgroups,
    selinux,
    firewall: activeFirewall,
    resolvConf,
    hostsTemplates: templates,
    programs,
    freeBytes: free,
  });
}

export function hostArch(): string {
  return archOf(machine()) ?? machine();
}

/** The library's `osInfo` and `networkInterfaces` are not used: they start shells and wait for DNS. */
async function totalMemory({ folders }: FactsRequest): Promise<bigint> {
  // Only a cluster's preflight, which also asks for room in folders, is worth the library's look at all of memory.
  if (folders.length === 0) return BigInt(totalmem());
  const { mem } = await import("systeminformation/linux/mem");
  return BigInt((await mem()).total);
}

async function freeBytes(host: Host, folder: string): Promise<bigint | undefined> {
  if (host.confined) return undefined;
  if (folder !== "/" && !(await host.stat(folder))) return freeBytes(host, dirname(folder));
  const { bavail, bsize } = await statfs(folder, { bigint: true });
  return bavail * bsize;
}

async function lookUp<Value>(
  keys: readonly string[],
  find: (key: string) => Promise<Value | undefined>,
): Promise<Record<string, Value>> {
  const values = await Promise.all(keys.map(find));
  return Object.fromEntries(keys.flatMap((key, index) => (values[index] === undefined ? [] : [[key, values[index]]])));
}
