// The client of the process that keeps a lab up between commands.
import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdir, readFile, rm } from "node:fs/promises";
import { connect } from "node:net";
import { delimiter, dirname } from "node:path";
import { text } from "node:stream/consumers";
import { kkctlEnv } from "../support/kkctl.ts";
import type { Handlers } from "./by-hand.ts";
import { sha256 } from "./cache/binaries.ts";
import { natsServerPath } from "./cache/debian.ts";

const SOCKETS = "/run/kkctl-lab";
/** Each clone has a lab of its own. */
const SOCKET = `${SOCKETS}/${sha256(Buffer.from(import.meta.url)).slice(0, 12)}.sock`;

class NoLab extends Error {}

export async function ask<Name extends keyof Handlers>(
  name: Name,
  ...args: Parameters<Handlers[Name]>
): Promise<Awaited<ReturnType<Handlers[Name]>>> {
  const socket = connect(SOCKET);
  await once(socket, "connect").catch(() => {
    throw new NoLab("No lab is up. Start one with `npm run lab -- up HOST...`.");
  });
  const { value, error } = JSON.parse(await text(socket.end(JSON.stringify([name, ...args]))));
  if (error) throw new Error(error);
  return value;
}

export async function startOwner(error: unknown): Promise<void> {
  if (!(error instanceof NoLab)) throw error;
  await mkdir(SOCKETS, { recursive: true, mode: 0o700 });
  await rm(SOCKET, { force: true });
  const owner = fork(new URL("by-hand.ts", import.meta.url), [SOCKET], { detached: true, stdio: "ignore" });
  const [outcome] = await Promise.race([once(owner, "message"), once(owner, "exit")]);
  if (outcome !== "ready") throw new Error("The lab did not start. `npx vitest run test/hosts/lab` shows why.");
  owner.disconnect();
  owner.unref();
}

/** The way to 10.99.0.1, and the variables that kkctl and the plans in examples/ need there. */
export async function operatorSide(): Promise<{ entry: string[]; env: Record<string, string | undefined> }> {
  const { entry, dir, sshKey } = await ask("operator");
  // The operator's own nats-server comes first. With none the lab lends one, as kkctl can fetch nothing from in here.
  const PATH = [process.env.PATH, dirname(await natsServerPath())].join(delimiter);
  const env = { LAB_SSH_KEY: await readFile(sshKey, "utf8"), PATH };
  return { entry, env: await kkctlEnv({ home: `${dir}/kkctl-home`, env }) };
}
