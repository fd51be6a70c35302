import { availableParallelism, hostname, machine, networkInterfaces, release, totalmem } from "node:os";
import { create } from "@bufbuild/protobuf";
import { glibcVersions } from "../../shared/agent-release.ts";
import { CONTAINERD_UNIT } from "../../shared/containerd/names.ts";
import { type HostFacts, HostFactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import { archOf } from "../../shared/values/arch.ts";
import type { ReadHost } from "../host/host.ts";
import { decodeKernelPath } from "../host/mounts.ts";
import { canHaveModule } from "../system/kernel-modules.ts";
import { agentFolder, cgroupVersion, firewall, osRelease, packageManager, selinuxMode } from "../system/os.ts";

const RESOLV_CONF = "/etc/resolv.conf";
/** Where systemd-resolved, NetworkManager and dnsmasq keep the servers behind their stubs. */
const UPSTREAM_FILES = [
  "/run/systemd/resolve/resolv.conf",
  "/run/NetworkManager/no-stub-resolv.conf",
  "/run/dnsmasq/resolv.conf",
];
const CLOUD_TEMPLATES = "/etc/cloud/templates";
const RUNTIME_UNITS = [CONTAINERD_UNIT];
const PROGRAM_FOLDERS = ["/opt/cni/bin", "/usr/local/bin", OWN_REGISTRY.programFolder];

/** The programs to look for, and the folders whose free space to report. */
export interface FactsRequest {
  readonly programs: readonly string[];
  readonly folders: readonly string[];
}

/** The glibc version of this process, which keeps the library that it started with. */
let glibcVersion: string | undefined;

/** Gathers the machine's facts. Every run and every drift check asks for them, so it starts no program. */
export async function hostFacts(host: ReadHost, request: FactsRequest): Promise<HostFacts> {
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
      lookUp(host.confined ? [] : request.folders, (folder) => host.freeBytes(folder)),
    ]);
  glibcVersion ??= glibcVersions().running ?? "";
  const interfaces = networkInterfaces();
  return create(HostFactsSchema, {
    ...os,
    // A node with many pods has a long table of mounts, which a drift check has no use for.
    ...(await hostRestrictions(host, request.programs.length > 0)),
    lacksIpvs: await lacksIpvs(host, request),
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

/** Gives the machine's architecture in Go's spelling, or else in the kernel's. */
export function hostArch(): string {
  return archOf(machine()) ?? machine();
}

/** Gives the size of memory. systeminformation serves for nothing else, as it starts shells and waits for DNS. */
async function totalMemory({ folders }: FactsRequest): Promise<bigint> {
  // Only a cluster's preflight, which also asks for room in folders, is worth the library's look at all of memory.
  if (folders.length === 0) return BigInt(totalmem());
  const { mem } = await import("systeminformation/linux/mem");
  return BigInt((await mem()).total);
}

/** The list of modules is long, so only a cluster's preflight has it read. What cannot be read refuses nothing. */
async function lacksIpvs(host: ReadHost, { folders }: FactsRequest): Promise<boolean> {
  return folders.length > 0 && !host.confined && !(await canHaveModule(host, "ip_vs").catch(() => true));
}

async function lookUp<Value>(
  keys: readonly string[],
  find: (key: string) => Promise<Value | undefined>,
): Promise<Record<string, Value>> {
  const values = await Promise.all(keys.map(find));
  return Object.fromEntries(keys.flatMap((key, index) => (values[index] === undefined ? [] : [[key, values[index]]])));
}

function namesLoopback(resolvConf: string): boolean {
  return /^\s*nameserver\s+(127\.|::1\s*$)/m.test(resolvConf);
}

/** Finds a resolv.conf for pods. In a pod a loopback server is the pod itself, so CoreDNS would forward to itself. */
async function resolverFile(host: ReadHost): Promise<string> {
  if (!namesLoopback((await host.readText(RESOLV_CONF)) ?? "")) return RESOLV_CONF;
  for (const path of UPSTREAM_FILES) {
    const text = await host.readText(path);
    if (text !== undefined && !namesLoopback(text)) return path;
  }
  return RESOLV_CONF;
}

/**
 * Lists cloud-init's templates for /etc/hosts, if it manages that. User data can switch that on, so the file's header
 * counts too.
 */
async function hostsTemplates(host: ReadHost): Promise<string[]> {
  const names = (await host.list(CLOUD_TEMPLATES)).filter((name) => /^hosts\..+\.tmpl$/.test(name));
  if (names.length === 0) return [];
  const hosts = (await host.readText("/etc/hosts")) ?? "";
  if (!hosts.includes("manage_etc_hosts") && !(await configuredToManageHosts(host))) return [];
  const named = names.filter((name) => hosts.includes(`${CLOUD_TEMPLATES}/${name}`));
  return (named.length > 0 ? named : names).sort().map((name) => `${CLOUD_TEMPLATES}/${name}`);
}

async function configuredToManageHosts(host: ReadHost): Promise<boolean> {
  const dropIns = (await host.list("/etc/cloud/cloud.cfg.d")).map((name) => `/etc/cloud/cloud.cfg.d/${name}`);
  const paths = ["/etc/cloud/cloud.cfg", ...dropIns.filter((path) => path.endsWith(".cfg"))];
  const texts = await Promise.all(paths.map((path) => host.readText(path)));
  return texts.some((text) => /^manage_etc_hosts:\s*["']?(true|yes|template)\b/im.test(text ?? ""));
}

/** Finds what a hardened or stripped host may have that would stop a container runtime. */
async function hostRestrictions(
  host: ReadHost,
  readMounts: boolean,
): Promise<Pick<HostFacts, "maskedUnits" | "lacksApparmorParser" | "noexecFolders">> {
  const [masked, lacksApparmorParser, noexecFolders] = await Promise.all([
    Promise.all(RUNTIME_UNITS.map((unit) => isMasked(host, unit))),
    lacksParser(host),
    readMounts ? withoutExec(host) : [],
  ]);
  return { maskedUnits: RUNTIME_UNITS.filter((_, index) => masked[index]), lacksApparmorParser, noexecFolders };
}

async function isMasked(host: ReadHost, unit: string): Promise<boolean> {
  const destinations = await Promise.all(
    ["/etc", "/run"].map((top) => host.readLink(`${top}/systemd/system/${unit}`).catch(() => undefined)),
  );
  return destinations.includes("/dev/null");
}

/** containerd looks for the parser at this path, and not on PATH. */
async function lacksParser(host: ReadHost): Promise<boolean> {
  const enabled = await host.readText("/sys/module/apparmor/parameters/enabled").catch(() => undefined);
  if (!enabled?.startsWith("Y") || !(await host.stat("/sys/kernel/security/apparmor"))) return false;
  return !(await host.stat("/sbin/apparmor_parser"));
}

async function withoutExec(host: ReadHost): Promise<string[]> {
  const mounts = ((await host.readText("/proc/self/mounts")) ?? "").split("\n").map((line) => {
    const [, path = "", , options = ""] = line.split(" ");
    return { prefix: decodeKernelPath(path).replace(/\/?$/, "/"), options };
  });
  const found = await Promise.all(
    PROGRAM_FOLDERS.map(async (folder) => {
      const path = `${await host.realPath(folder).catch(() => folder)}/`;
      const holders = mounts.filter(({ prefix, options }) => options !== "" && path.startsWith(prefix));
      // The deepest mount counts, and of two at one place the later.
      const holder = holders.sort((a, b) => a.prefix.length - b.prefix.length).at(-1);
      return holder?.options.split(",").includes("noexec") ? [folder] : [];
    }),
  );
  return found.flat();
}
