import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { KkError } from "../../shared/errors.ts";
import type { Logger } from "../../shared/log.ts";
import { readSettings } from "../config/settings.ts";
import { startCoordinator } from "../coordinator.ts";

const RETRY_MS = 1_000;

/** Serves until `signal` aborts. It waits for NATS, whose servers may start after it does. */
export async function serveStanding(file: string, logger: Logger, signal: AbortSignal): Promise<void> {
  const settings = await readSettings(file);
  const stopped = once(signal, "abort").then(() => undefined);
  for (let reported = ""; !signal.aborted; await Promise.race([sleep(RETRY_MS), stopped])) {
    try {
      const coordinator = await Promise.race([startCoordinator({ ...settings, logger }), stopped]);
      if (coordinator) logger.info({ address: settings.advertise }, "the coordinator is serving");
      await stopped;
      return await coordinator?.close();
    } catch (caught) {
      if (!(caught instanceof KkError && /NATS|JetStream/.test(caught.message))) throw caught;
      if (caught.message !== reported) logger.warn({ remedy: caught.problems[0]?.remedy }, caught.message);
      reported = caught.message;
    }
  }
}
