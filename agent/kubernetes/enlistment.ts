import { RECORDS } from "../../shared/kubeadm.ts";
import type { Host } from "../host/host.ts";

const PATH = `${RECORDS}/enlistment.json`;

/** Written before kkctl brings a node into a cluster. Without it, a cluster on the node is someone else's. */
export interface Enlistment {
  readonly finished: boolean;
  /** Files under /etc/kubernetes that were there first, and that a reset leaves. */
  readonly kept: readonly string[];
  /** The public half of the token that the last join used. */
  readonly invitation?: string;
}

export async function readEnlistment(host: Host): Promise<Enlistment | undefined> {
  const text = await host.readText(PATH);
  return text === undefined ? undefined : (JSON.parse(text) as Enlistment);
}

export async function writeEnlistment(host: Host, enlistment: Enlistment): Promise<void> {
  await host.write(PATH, `${JSON.stringify({ format: 1, ...enlistment })}\n`, { mode: 0o600 });
}
