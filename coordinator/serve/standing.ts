import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseKeys } from "../../shared/coordinator-home/keys.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import type { Logger } from "../../shared/log.ts";
import { writePrivateFile } from "../../shared/private-file.ts";
import { issueCredentials } from "../../shared/tls/issue.ts";
import { startCoordinator } from "./replica.ts";
import { readSettings } from "./settings.ts";

const RETRY_MS = 1_000;
const PROBE_CERTIFICATE_MS = 3600_000;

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
      if (!(caught instanceof KkError && ["unreachable", "store-failed"].includes(caught.code))) throw caught;
      if (caught.message !== reported) logger.warn({ remedy: caught.problems[0]?.remedy }, caught.message);
      reported = caught.message;
    }
  }
}

/** Writes a short-lived coordinator's certificate for a tool such as grpcurl, since agents answer only coordinators. */
export async function writeProbeCertificate(keysFile: string, out: string): Promise<void> {
  const text = await readFile(keysFile, "utf8").catch((caught: unknown) => {
    const remedy = "Name the coordinator's keys.json with --keys, as a user who may read it.";
    throw new KkError({ code: "input-unreadable", message: messageOf(caught), remedy });
  });
  const { ca } = parseKeys(text, keysFile);
  const issued = await issueCredentials(
    ca,
    { role: "coordinator", name: "probe" },
    { lifetimeMs: PROBE_CERTIFICATE_MS },
  );
  const files = { "ca.pem": issued.caPem, "cert.pem": issued.certificatePem, "key.pem": issued.keyPem };
  for (const [name, content] of Object.entries(files)) await writePrivateFile(join(out, name), content);
}
