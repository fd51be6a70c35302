import type { Host } from "../host/host.ts";

/** Where runc keeps the state of containerd's own containers, and of those that containerd runs for Docker. */
const RUNC_STATES = ["/run/containerd/runc", "/run/docker/runtime-runc"];

/**
 * Moves containers' processes back into their `devices` cgroup, out of which systemd can move them on cgroup v1. runc
 * would list none, and a containerd that is starting would take the container for a leaked one and kill it.
 */
export async function restoreDeviceCgroups(host: Host): Promise<void> {
  for (const root of RUNC_STATES) {
    for (const namespace of await host.list(root)) {
      for (const id of await host.list(`${root}/${namespace}`)) {
        // A container or a process may end at any moment.
        await restoreDeviceCgroup(host, `${root}/${namespace}/${id}/state.json`).catch(() => {});
      }
    }
  }
}

async function restoreDeviceCgroup(host: Host, stateFile: string): Promise<void> {
  const state = JSON.parse((await host.readText(stateFile)) ?? "{}") as { cgroup_paths?: Record<string, string> };
  const { devices, pids } = state.cgroup_paths ?? {};
  if (!devices || !pids || (await host.readText(`${devices}/cgroup.procs`)) !== "") return;
  for (const pid of (await host.readText(`${pids}/cgroup.procs`))?.match(/\d+/g) ?? []) {
    await host.writeInPlace(`${devices}/cgroup.procs`, `${pid}\n`);
  }
}
