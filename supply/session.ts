import { once, setMaxListeners } from "node:events";
import { connect } from "node:net";
import pLimit, { type LimitFunction } from "p-limit";
import type { Plan } from "../compile/core/plan.ts";
import { BlobStore, pruneUnused } from "../shared/blobs/blob-store.ts";
import { hasEmbedded } from "../shared/coordinator-home/folder.ts";
import { type ProxySettings, proxyFromEnvironment } from "../shared/http/proxy.ts";
import type { RetryOptions } from "../shared/http/retry.ts";
import { blobFolder, kkctlHome } from "../shared/product.ts";
import { withoutBrackets } from "../shared/values/host.ts";
import { Meter } from "./progress.ts";

export interface TransferFlags {
  readonly parallel?: number;
  /** How long a transfer may be silent, in seconds. */
  readonly stallTimeout?: number;
}

/** What the transfers of one command share. */
export interface Session {
  readonly plan: Plan;
  /** What the plan's paths are relative to. */
  readonly folder: string;
  readonly store: BlobStore;
  /** Digests that this command has downloaded into the store, and so has checked itself. */
  readonly arrived: Set<string>;
  readonly meter: Meter;
  /** Bounds how many blobs move at once. */
  readonly limit: LimitFunction;
  readonly proxy: ProxySettings;
  readonly stallMs: number;
  readonly signal: AbortSignal;
  readonly retries: RetryOptions;
  /** Ends every transfer, for a failure that none of them can get past. */
  stop(reason: unknown): void;
}

const PROBE_MS = 3000;

export async function openSession(
  { plan, folder }: Pick<Session, "plan" | "folder">,
  { parallel = 6, stallTimeout = 60 }: TransferFlags,
): Promise<Session> {
  const meter = new Meter();
  const controller = new AbortController();
  const { signal } = controller;
  setMaxListeners(0, signal);
  const store = new BlobStore(blobFolder(kkctlHome()));
  // An embedded coordinator prunes this cache itself, and only it knows what its revisions still need.
  if (!hasEmbedded(kkctlHome())) await pruneUnused(store);
  return {
    plan,
    folder,
    meter,
    signal,
    store,
    arrived: new Set(),
    limit: pLimit(parallel),
    proxy: await chooseProxy(plan, meter),
    stallMs: stallTimeout * 1000,
    retries: { signal, onRetry: meter.onRetry },
    stop: (reason: unknown): void => controller.abort(reason),
  };
}

/** The operator's own proxy, else the plan's if this machine can reach it. */
async function chooseProxy({ spec }: Plan, meter: Meter): Promise<ProxySettings> {
  const own = proxyFromEnvironment();
  const planned = spec.proxy?.https ?? spec.proxy?.http;
  if (own.http || own.https || !spec.proxy || !planned) return own;
  if (await listens(planned.hostname, portOf(planned))) return spec.proxy;
  meter.note(`passing over the plan's proxy ${planned.host}, which cannot be reached from here`);
  return own;
}

export function portOf({ port, protocol }: URL): number {
  return Number(port || (protocol === "https:" ? 443 : 80));
}

/** Whether a TCP connection to the port opens within a few seconds. */
export async function listens(host: string, port: number): Promise<boolean> {
  const socket = connect({ host: withoutBrackets(host), port });
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(PROBE_MS) });
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}
