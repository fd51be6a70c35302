import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { diskFull } from "../../shared/blobs/blob-store.ts";
import { readLiving } from "../../shared/coordinator-home/folder.ts";
import { markOf, type ProcessMark, terminate } from "../../shared/coordinator-home/process-mark.ts";
import { KkError } from "../../shared/errors.ts";
import type { Logger } from "../../shared/log.ts";
import { writePrivateFile } from "../../shared/private-file.ts";
import { natsVersionOf } from "../../supply/downloads/nats-server.ts";
import type { NatsOptions } from "../nats/connection.ts";
import { NATS_USER, natsSettings } from "./nats-config.ts";

const GRACE_MS = 15_000;
/** Ends nats-server if this process is killed: the pipe then closes without the line that a clean stop sends. */
const WATCHDOG = 'read -r _ || kill "$1"';

/** A nats-server on loopback that lives as long as this process, and is started again if it dies. */
export class EmbeddedNats {
  readonly #password = randomBytes(24).toString("hex");
  readonly #binary: string;
  readonly #folder: string;
  readonly #logger: Logger;
  readonly #onLost: (error: unknown) => void;
  #port = -1;
  #running: ProcessMark | undefined;
  #stopping = false;

  constructor(binary: string, folder: string, logger: Logger, onLost: (error: unknown) => void) {
    this.#binary = binary;
    this.#folder = folder;
    this.#logger = logger;
    this.#onLost = onLost;
  }

  async start(): Promise<NatsOptions> {
    const record = join(this.#folder, "nats.json");
    // nats-server does not lock its store, so an earlier one must be gone first.
    await terminate(await readLiving(record), GRACE_MS);
    const config = join(this.#folder, "nats.conf");
    const settings = natsSettings({
      listen: `127.0.0.1:${this.#port}`,
      storeDir: ".",
      password: this.#password,
      version: await natsVersionOf(this.#binary),
    });
    // By default nats-server would stop at three quarters of the room that the disk has now, even after more is freed.
    settings.jetstream.max_file_store = Number.MAX_SAFE_INTEGER;
    await writePrivateFile(config, JSON.stringify(settings, undefined, 2));

    const child = spawn(this.#binary, ["-c", config], { cwd: this.#folder, stdio: ["ignore", "ignore", "pipe"] });
    const ready = this.#untilReady(child, child.stderr);
    ready.catch(() => {}); // awaited below
    if (child.pid !== undefined) {
      watch(child);
      this.#running = await markOf(child.pid);
      await writePrivateFile(record, JSON.stringify(this.#running));
    }
    this.#port = await ready;
    return { servers: [`127.0.0.1:${this.#port}`], user: NATS_USER, password: this.#password, replicas: 1 };
  }

  async stop(): Promise<void> {
    this.#stopping = true;
    await terminate(this.#running, GRACE_MS);
  }

  #untilReady(child: ChildProcess, output: NodeJS.ReadableStream): Promise<number> {
    return new Promise((resolve, reject) => {
      let port = 0;
      let ready = false;
      let lastLine = "";
      createInterface(output).on("line", (line) => {
        lastLine = line;
        if (/\[(ERR|FTL)\]/.test(line)) this.#logger.warn({ line }, "nats-server reports a problem");
        // After a full disk, JetStream stays off until the server starts again, and every call would wait for it.
        if (/no space left on device|disk quota exceeded/i.test(line)) this.#onLost(diskFull(this.#folder));
        port = Number(/client connections on 127\.0\.0\.1:(\d+)/.exec(line)?.[1] ?? port);
        if (!line.endsWith("Server is ready")) return;
        ready = true;
        resolve(port);
      });
      child.once("error", (error) => reject(this.#didNotStart(error.message)));
      child.once("close", (code, signal) => {
        if (!ready) return reject(this.#didNotStart(lastLine || `it ended with ${signal ?? code}`));
        if (this.#stopping) return;
        this.#logger.warn({ code, signal }, "nats-server ended, and is started again");
        this.start().catch(this.#onLost);
      });
    });
  }

  #didNotStart(cause: string): KkError {
    const remedy = `Check ${this.#binary}, and the disk that holds ${this.#folder}.`;
    return new KkError({ code: "coordinator-failed", message: `nats-server did not start: ${cause}`, remedy });
  }
}

function watch(child: ChildProcess): void {
  const watchdog = spawn("/bin/sh", ["-c", WATCHDOG, "sh", String(child.pid)], { stdio: ["pipe", "ignore", "ignore"] });
  watchdog.on("error", () => {});
  watchdog.stdin.on("error", () => {});
  watchdog.unref();
  (watchdog.stdin as Socket).unref();
  child.once("exit", () => watchdog.stdin.end("\n"));
}
