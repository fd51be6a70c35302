import { setTimeout as sleep } from "node:timers/promises";
import { EmbeddedFolder, type Serving } from "../../shared/coordinator-home/folder.ts";
import { formatKeys, generateKeys, type Keys, readKeys } from "../../shared/coordinator-home/keys.ts";
import { markOf } from "../../shared/coordinator-home/process-mark.ts";
import type { Logger } from "../../shared/log.ts";
import { writePrivateFile } from "../../shared/private-file.ts";
import { blobFolder, PRODUCT_VERSION } from "../../shared/product.ts";
import { issueCredentials } from "../../shared/tls/issue.ts";
import { EmbeddedNats } from "./nats-server.ts";
import { type Coordinator, startCoordinator } from "./replica.ts";

export interface EmbeddedOptions {
  readonly home: string;
  readonly natsServer: string;
  readonly idleSeconds: number;
  readonly logger: Logger;
  readonly signal: AbortSignal;
}

const CHECK_EVERY_MS = 1000;

/** Serves until it is idle or told to stop. It returns at once if another process has the store. */
export async function serveEmbedded(options: EmbeddedOptions): Promise<void> {
  const { home, logger } = options;
  const folder = new EmbeddedFolder(home);
  if (!(await folder.lock())) return;
  const lost = new AbortController();
  const nats = new EmbeddedNats(options.natsServer, folder.path, logger, (error) => lost.abort(error));
  try {
    const keys = await loadKeys(folder);
    const [natsOptions, admin] = await Promise.all([
      nats.start(),
      issueCredentials(keys.ca, { role: "admin", name: "local" }),
    ]);
    const coordinator = await startCoordinator({
      ...keys,
      nats: natsOptions,
      cacheDir: blobFolder(home),
      listen: "127.0.0.1:0",
      standing: false,
      logger,
    });
    try {
      const serving = { ...(await markOf(process.pid)), version: PRODUCT_VERSION, port: coordinator.port, admin };
      await folder.publish(serving);
      logger.info({ port: coordinator.port }, "the embedded coordinator is serving");
      const signal = AbortSignal.any([options.signal, lost.signal]);
      await untilIdle(coordinator, folder, serving, options.idleSeconds * 1000, signal);
      lost.signal.throwIfAborted();
    } finally {
      await folder.withdraw();
      await Promise.race([coordinator.close(), sleep(10_000, undefined, { ref: false })]);
    }
  } finally {
    await nats.stop();
  }
}

async function loadKeys(folder: EmbeddedFolder): Promise<Keys> {
  const existing = await readKeys(folder.keys);
  if (existing) return existing;
  const keys = await generateKeys();
  await writePrivateFile(folder.keys, formatKeys(keys));
  return keys;
}

async function untilIdle(
  coordinator: Coordinator,
  folder: EmbeddedFolder,
  serving: Serving,
  idleMs: number,
  signal: AbortSignal,
): Promise<void> {
  let lastHeld = Date.now();
  while (await sleep(CHECK_EVERY_MS, true, { signal }).catch(() => false)) {
    if ((await folder.owner())?.pid !== process.pid) return; // its folder was deleted
    await folder.trimLog();
    if ((await folder.holders()) > 0) lastHeld = Date.now();
    if (Math.min(coordinator.idleMs(), Date.now() - lastHeld) < idleMs) {
      if (!(await folder.serving())) await folder.publish(serving);
      continue;
    }
    // kkctl takes a hold and then looks for a coordinator, which withdraws and then counts the holds. So one of the two
    // always sees the other.
    await folder.withdraw();
    if ((await folder.holders()) === 0) return;
    await folder.publish(serving);
  }
}
