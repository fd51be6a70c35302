import type { Host } from "../host/host.ts";

const RUNC_STATE = "/run/containerd/runc";

/**
 * Moves containers' processes back into their `devices` cgroup, out of which systemd can move them on cgroup v1. runc
 * would list none, and a containerd that is starting would take the container for a leaked one and kill it.
 */
export async function restoreDeviceCgroups(host: Host): Promise<void> {
  for (const namespace of await host.list(RUNC_STATE)) {
    for (const id of await host.list(`${RUNC_STATE}/${namespace}`)) {
      // A container or a process may end at any moment.
      await restoreDeviceCgroup(host, `${RUNC_STATE}/${namespace}/${id}/state.json`).catch(() => {});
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
