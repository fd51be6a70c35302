import type { Host } from "../host/host.ts";

/** The unit's RuntimeDirectory. systemd removes it when the agent ends, so the file is never stale. */
const FOLDER = "/run/kk-agent";

/** Tells a take-over, which comes by SSH and cannot call the agent, which run is being worked on. */
export async function showLiveRun(host: Host, run: string): Promise<void> {
  if (host.confined) return;
  try {
    if (await host.stat(FOLDER)) await host.write(`${FOLDER}/live-run`, run);
  } catch {
    // A full /run must not stop the task.
  }
}
