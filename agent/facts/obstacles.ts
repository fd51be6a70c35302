import { CONTAINERD_UNIT } from "../../shared/containerd/names.ts";
import type { HostFacts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { OWN_REGISTRY } from "../../shared/own-registry.ts";
import type { Host } from "../host/host.ts";
import { decodeKernelPath } from "../host/mounts.ts";

const UNITS = [CONTAINERD_UNIT];
const PROGRAM_FOLDERS = ["/opt/cni/bin", "/usr/local/bin", OWN_REGISTRY.programFolder];

/** What a hardened or stripped host may have that would stop a container runtime. */
export async function obstacles(
  host: Host,
  readMounts: boolean,
): Promise<Pick<HostFacts, "maskedUnits" | "lacksApparmorParser" | "noexecFolders">> {
  const [masked, lacksApparmorParser, noexecFolders] = await Promise.all([
    Promise.all(UNITS.map((unit) => isMasked(host, unit))),
    lacksParser(host),
    readMounts ? withoutExec(host) : [],
  ]);
  return { maskedUnits: UNITS.filter((_, index) => masked[index]), lacksApparmorParser, noexecFolders };
}

async function isMasked(host: Host, unit: string): Promise<boolean> {
  const targets = await Promise.all(
    ["/etc", "/run"].map((top) => host.readLink(`${top}/systemd/system/${unit}`).catch(() => undefined)),
  );
  return targets.includes("/dev/null");
}

/** containerd looks for the parser at this path, and not on PATH. */
async function lacksParser(host: Host): Promise<boolean> {
  const enabled = await host.readText("/sys/module/apparmor/parameters/enabled").catch(() => undefined);
  if (!enabled?.startsWith("Y") || !(await host.stat("/sys/kernel/security/apparmor"))) return false;
  return !(await host.stat("/sbin/apparmor_parser"));
}

async function withoutExec(host: Host): Promise<string[]> {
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
