import { K3S_DATA } from "../../../shared/k3s.ts";
import type { Host } from "../../host/host.ts";
import { processIds } from "../../host/processes.ts";

/** k3s's own containerd shims and all that they started. They outlive k3s, and with it stopped there is no CRI to ask. */
export async function podProcesses(host: Host): Promise<number[]> {
  const found = new Set<number>();
  const children = new Map<number, number[]>();
  for (const pid of await processIds(host)) {
    // A process may end meanwhile.
    const program = await host.readLink(`/proc/${pid}/exe`).catch(() => undefined);
    const status = await host.readText(`/proc/${pid}/status`).catch(() => undefined);
    if (program?.startsWith(`${K3S_DATA}/data/`) && program.includes("/bin/containerd-shim")) found.add(pid);
    const parent = Number(/^PPid:\s*(\d+)/m.exec(status ?? "")?.[1]);
    children.set(parent, [...(children.get(parent) ?? []), pid]);
  }
  for (const pid of found) for (const child of children.get(pid) ?? []) found.add(child);
  return [...found];
}
