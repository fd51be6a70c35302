import { expect, it } from "vitest";
import { put, textAt } from "../../test/agent/engine.ts";
import { tempDir } from "../../test/support/temp-dir.ts";
import { createHost } from "../host/local-host.ts";
import { restoreDeviceCgroups } from "./cgroups.ts";

it("moves back only the processes of a container whose devices cgroup is empty", async () => {
  const root = tempDir();
  for (const [id, devices] of [
    ["moved", ""],
    ["well", "9\n"],
  ]) {
    const cgroup_paths = { devices: `/devices/${id}`, pids: `/pids/${id}` };
    put(root, `/run/containerd/runc/k8s.io/${id}/state.json`, JSON.stringify({ cgroup_paths }));
    put(root, `/devices/${id}/cgroup.procs`, devices);
    put(root, `/pids/${id}/cgroup.procs`, "7\n");
  }
  put(root, "/run/containerd/runc/k8s.io/ending/state.json", "{");
  await restoreDeviceCgroups(createHost(root));
  expect(["moved", "well"].map((id) => textAt(root, `/devices/${id}/cgroup.procs`))).toEqual(["7\n", "9\n"]);
});
