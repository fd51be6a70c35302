import type { Host } from "../host/host.ts";

const RUNC_STATE = "/run/containerd/runc";

/**
 * On cgroup v1, systemd can move a container's processes out of its `devices` cgroup. runc then lists none, and a
 * containerd that is starting takes the container for a leaked one and kills it. This moves them back beforehand.
 */
export async function regroupStrayedTasks(host: Host): Promise<void> {
  for (const namespace of await host.list(RUNC_STATE)) {
    for (const id of await host.list(`${RUNC_STATE}/${namespace}`)) {
      // A container or a process may end at any moment.
      await regroup(host, `${RUNC_STATE}/${namespace}/${id}/state.json`).catch(() => {});
    }
  }
}

async function regroup(host: Host, stateFile: string): Promise<void> {
  const state = JSON.parse((await host.readText(stateFile)) ?? "{}") as { cgroup_paths?: Record<string, string> };
  const { devices, pids } = state.cgroup_paths ?? {};
  if (!devices || !pids || (await host.readText(`${devices}/cgroup.procs`)) !== "") return;
  for (const pid of (await host.readText(`${pids}/cgroup.procs`))?.match(/\d+/g) ?? []) {
    await host.writeInPlace(`${devices}/cgroup.procs`, `${pid}\n`);
  }
}
