import type { Host } from "../host/host.ts";
import { describeProcess, openFiles, processIds } from "../host/processes.ts";

const LISTENING = "0A";

/** The processes that listen on these TCP ports, where they can be seen. */
export async function listenerNames(host: Host, ports: readonly number[]): Promise<Map<number, string>> {
  const names = new Map<number, string>();
  if (ports.length === 0) return names;
  const sockets = await listeningSockets(host, ports);
  for (const pid of await processIds(host)) {
    if (sockets.size === 0) break;
    for (const target of await openFiles(host, pid)) {
      const port = sockets.get(target);
      if (port === undefined) continue;
      sockets.delete(target);
      names.set(port, await describeProcess(host, pid));
    }
  }
  return names;
}

/** Ports by their socket's name in /proc/PID/fd. */
async function listeningSockets(host: Host, ports: readonly number[]): Promise<Map<string, number>> {
  const tables = await Promise.all(["/proc/net/tcp", "/proc/net/tcp6"].map((path) => host.readText(path)));
  const sockets = new Map<string, number>();
  for (const line of tables.join("\n").split("\n")) {
    const [, local = "", , state, , , , , , inode] = line.trim().split(/\s+/);
    const port = Number.parseInt(local.slice(-4), 16);
    if (state === LISTENING && ports.includes(port)) sockets.set(`socket:[${inode}]`, port);
  }
  return sockets;
}
