import { spawn } from "node:child_process";
import { chmod, mkdir, open, rename, statfs } from "node:fs/promises";
import { diskError, diskFull } from "../shared/blobs/blob-store.ts";
import { EmbeddedFolder, type Serving } from "../shared/coordinator-home/folder.ts";
import { formatKeys, type Keys, readKeys } from "../shared/coordinator-home/keys.ts";
import { terminate } from "../shared/coordinator-home/process-mark.ts";
import { KkError, systemCode, toKkError } from "../shared/errors.ts";
import type { Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import { poll } from "../shared/poll.ts";
import { writePrivateFile } from "../shared/private-file.ts";
import { PRODUCT_VERSION } from "../shared/product.ts";
import { findNatsServer } from "../supply/downloads/nats-server.ts";

export interface LaunchOptions {
  readonly home: string;
  /** The path of kk-coordinator.mjs. */
  readonly program: string;
  readonly note: (line: string) => void;
}

export interface HeldCoordinator extends Serving {
  /** Ends this command's hold on the coordinator, which may then stop when it is idle. */
  letGo(): Promise<void>;
}

interface Attempt {
  ended: boolean;
  failure?: KkError;
  detach(): void;
}

const START_TIMEOUT_MS = 120_000;
const STOP_GRACE_MS = 30_000;
const DEFAULT_IDLE_SECONDS = 120;
/** With less free space than this, the coordinator would stop again at its first writes. */
const LEAST_FREE_BYTES = 4 * 1024 * 1024;
/** The variables that the coordinator inherits. It outlives this command, so it must not get a plan's secrets. */
const INHERITED =
  /^(PATH|HOME|TMPDIR|TZ|LANG|KKCTL_LOG_LEVEL|SSH_AUTH_SOCK|NODE_EXTRA_CA_CERTS|SSL_CERT_\w+|(https?|no)_proxy)$/i;

/** Gives this home's embedded coordinator, started if need be, and keeps it running until `letGo`. */
export async function holdEmbedded(options: LaunchOptions): Promise<HeldCoordinator> {
  const folder = await prepareFolder(options.home);
  const letGo = await folder.hold();
  try {
    const found = await folder.serving();
    if (found && found.version !== PRODUCT_VERSION && (await folder.holders()) === 1) await stopEmbedded(options.home);
    return { ...(await untilServing(folder, options)), letGo };
  } catch (caught) {
    await letGo();
    throw caught;
  }
}

/** Stops the embedded coordinator, and gives false if none was running. An active run goes on at the next start. */
export async function stopEmbedded(home: string): Promise<boolean> {
  const owner = await new EmbeddedFolder(home).owner();
  await terminate(owner, STOP_GRACE_MS);
  return owner !== undefined;
}

/** The embedded coordinator's CA certificate, or undefined if its keys are missing or damaged. */
export async function embeddedCa(home: string): Promise<string | undefined> {
  const keys = await readKeys(new EmbeddedFolder(home).keys).catch((caught: unknown) => {
    if (toKkError(caught).code !== "credentials-invalid") throw caught;
  });
  return keys?.ca.certificatePem;
}

/** Stops the embedded coordinator, moves its state aside and gives that folder. The next coordinator uses `keys`. */
export async function replaceEmbedded(home: string, keys: Keys | undefined): Promise<string> {
  const folder = new EmbeddedFolder(home);
  const aside = `${folder.path}.until-${new Date().toISOString().replace(/[-:.]/g, "")}`;
  await stopEmbedded(home);
  await rename(folder.path, aside).catch((caught: unknown) => {
    if (systemCode(caught) !== "ENOENT") throw caught;
  });
  if (keys) await writePrivateFile(folder.keys, formatKeys(keys));
  return aside;
}

async function prepareFolder(home: string): Promise<EmbeddedFolder> {
  const folder = new EmbeddedFolder(home);
  try {
    await mkdir(folder.path, { recursive: true, mode: 0o700 });
    await chmod(folder.path, 0o700);
  } catch (caught) {
    throw diskError(home, caught);
  }
  return folder;
}

async function untilServing(folder: EmbeddedFolder, options: LaunchOptions): Promise<Serving> {
  let deadline = Date.now() + START_TIMEOUT_MS;
  let attempt: Attempt | undefined;
  try {
    for await (const _ of poll({ intervalMs: 20 })) {
      if (Date.now() >= deadline) break;
      const serving = await folder.serving();
      if (serving) return serving;
      if (attempt?.failure) throw attempt.failure;
      if ((attempt && !attempt.ended) || (await folder.owner())) continue;
      const first = attempt === undefined;
      attempt = await launch(folder, options);
      if (first) deadline = Date.now() + START_TIMEOUT_MS; // fetching nats-server has its own time-outs
    }
  } finally {
    attempt?.detach();
  }
  throw didNotStart(folder, `it is not serving after ${START_TIMEOUT_MS / 1000} s`);
}

async function launch(folder: EmbeddedFolder, { home, program, note }: LaunchOptions): Promise<Attempt> {
  const idle = String(idleSeconds());
  const natsServer = await findNatsServer(home, note);
  await folder.trimLog();
  await requireRoom(folder);
  const log = await open(folder.log, "a", 0o600);
  const args = [program, "embedded", "--home", home, "--nats-server", natsServer, "--idle-seconds", idle];
  const child = spawn(process.execPath, args, {
    cwd: "/",
    detached: true,
    stdio: ["ignore", log.fd, log.fd, "ipc"],
    env: Object.fromEntries(Object.entries(process.env).filter(([name]) => INHERITED.test(name))),
  });
  const attempt: Attempt = {
    ended: false,
    detach: (): void => {
      if (child.connected) child.disconnect();
      child.unref();
    },
  };
  child.on("message", (problems) => {
    attempt.failure = new KkError(problems as Problem[]);
  });
  child.on("error", (error) => {
    attempt.failure ??= didNotStart(folder, error.message);
  });
  child.once("close", (code, signal) => {
    attempt.ended = true;
    if (code !== 0) attempt.failure ??= didNotStart(folder, `it ended with ${signal ?? `status ${code}`}`);
  });
  await log.close();
  return attempt;
}

async function requireRoom({ path }: EmbeddedFolder): Promise<void> {
  const { blocks, bavail, bfree, bsize } = await statfs(path);
  const free = (process.getuid?.() === 0 ? bfree : bavail) * bsize;
  // Some file systems give no size at all.
  if (blocks > 0 && free < LEAST_FREE_BYTES) throw diskFull(path);
}

function idleSeconds(): number {
  const text = process.env.KKCTL_IDLE_SECONDS;
  if (!text) return DEFAULT_IDLE_SECONDS;
  if (/^[1-9]\d{0,6}$/.test(text)) return Number(text);
  const message = `KKCTL_IDLE_SECONDS is ${JSON.stringify(text)}`;
  throw new KkError({ code: "usage", message, remedy: "Set it to a whole number of seconds, 1 or more." });
}

function didNotStart(folder: EmbeddedFolder, cause: string): KkError {
  const remedy = `Read ${folder.log}, run \`kkctl coordinator stop\`, and try again.`;
  return new KkError({
    code: "coordinator-failed",
    message: `the embedded coordinator did not start: ${cause}`,
    remedy,
  });
}
