import { release } from "node:os";
import type { ReadHost } from "../host/host.ts";

/** These are the modules' traces in /proc. A built-in module with no parameters is not in /sys/module. */
const TRACES = new Map([
  ["br_netfilter", "/proc/sys/net/bridge"],
  ["nf_conntrack", "/proc/sys/net/netfilter/nf_conntrack_max"],
  ["ip_vs", "/proc/net/ip_vs"],
  ["ip_tables", "/proc/net/ip_tables_names"],
  ["ip6_tables", "/proc/net/ip6_tables_names"],
]);

/** Whether a module is loaded or built in. */
export async function inKernel(host: ReadHost, written: string): Promise<boolean> {
  const name = written.replaceAll("-", "_");
  if (await host.stat(`/sys/module/${name}`)) return true;
  const trace = TRACES.get(name);
  if (trace && (await host.stat(trace))) return true;
  if ((await host.readText("/proc/filesystems"))?.includes(`\t${name}\n`)) return true;
  const builtIn = (await host.readText(`/lib/modules/${release()}/modules.builtin`)) ?? "";
  return builtIn.replaceAll("-", "_").includes(`/${name}.ko\n`);
}

/** Whether a module is in the kernel, or is among the running kernel's files and may still be loaded. */
export async function canHaveModule(host: ReadHost, name: string): Promise<boolean> {
  if (await inKernel(host, name)) return true;
  if ((await host.readText("/proc/sys/kernel/modules_disabled"))?.startsWith("1")) return false;
  return (await host.readText(`/lib/modules/${release()}/modules.dep`))?.includes(`/${name}.ko`) ?? false;
}
