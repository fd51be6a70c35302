import { K3S_DATA, K3S_NODE_KUBECONFIG, K3S_RECORDS } from "../../../shared/k3s.ts";
import type { Host } from "../../host/host.ts";

const PATH = `${K3S_RECORDS}/state`;

export const DATABASE = `${K3S_DATA}/server/db`;
export const SERVER_TOKEN = `${K3S_DATA}/server/token`;

/** `foreign` is a k3s that kkctl did not start. */
export type State = "absent" | "foreign" | "entering" | "joined";

export async function readState(host: Host): Promise<State> {
  const recorded = await host.readText(PATH);
  if (recorded !== undefined) return recorded.trim() === "joined" ? "joined" : "entering";
  const traces = [K3S_NODE_KUBECONFIG, `${DATABASE}/etcd`, `${DATABASE}/state.db`];
  return (await Promise.all(traces.map((path) => host.stat(path)))).some(Boolean) ? "foreign" : "absent";
}

export async function writeState(host: Host, state: "entering" | "joined"): Promise<void> {
  await host.write(PATH, `${state}\n`, { mode: 0o600 });
}
