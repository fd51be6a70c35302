import type { ReadHost } from "../host/host.ts";

/** Lists the ids of the node's processes. */
export async function processIds(host: ReadHost): Promise<number[]> {
  return (await host.list("/proc")).filter((name) => /^\d+$/.test(name)).map(Number);
}

/** Names a process, as in `nginx (pid 812)`. The arguments are left out, as they may hold a secret. */
export async function describeProcess(host: ReadHost, pid: number): Promise<string> {
  const name = await host.readText(`/proc/${pid}/comm`).catch(() => undefined);
  return name ? `${name.trim()} (pid ${pid})` : "another process";
}

/** Lists what a process has open. */
export async function openFiles(host: ReadHost, pid: number): Promise<string[]> {
  // A process may end meanwhile, or be closed even to root.
  const descriptors = await host.list(`/proc/${pid}/fd`).catch(() => []);
  const files = await Promise.all(descriptors.map((fd) => host.readLink(`/proc/${pid}/fd/${fd}`).catch(() => "")));
  return files.map((file) => file ?? "");
}
