import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdir, rm } from "node:fs/promises";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { Command, Option } from "commander";
import { execa } from "execa";
import { kkctlEnv } from "../support/kkctl.ts";
import type { Handlers } from "./by-hand.ts";
import { sha256 } from "./cache/binaries.ts";
import { rootLayers, VARIANT_NAMES, type Variant } from "./cache/rootfs.ts";
import { warmCache } from "./cache/warm.ts";
import { whyNoLab } from "./machine.ts";
import { say } from "./shell.ts";

const SOCKETS = "/run/kkctl-lab";
/** Each clone has a lab of its own. */
const SOCKET = `${SOCKETS}/${sha256(Buffer.from(import.meta.url)).slice(0, 12)}.sock`;

class NoLab extends Error {}

async function ask<Name extends keyof Handlers>(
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

async function startOwner(error: unknown): Promise<void> {
  if (!(error instanceof NoLab)) throw error;
  await mkdir(SOCKETS, { recursive: true, mode: 0o700 });
  await rm(SOCKET, { force: true });
  const owner = fork(new URL("by-hand.ts", import.meta.url), [SOCKET], { detached: true, stdio: "ignore" });
  const [outcome] = await Promise.race([once(owner, "message"), once(owner, "exit")]);
  if (outcome !== "ready") throw new Error("The lab did not start. `npx vitest run test/hosts/lab` shows why.");
  owner.disconnect();
  owner.unref();
}

async function runAttached(argv: string[], env?: Record<string, string | undefined>): Promise<void> {
  const [program = "", ...args] = argv;
  process.exitCode = (await execa(program, args, { stdio: "inherit", reject: false, env })).exitCode ?? 1;
}

const program = new Command("npm run lab --").description("Throwaway hosts to try things on").enablePositionalOptions();

program
  .command("up <hosts...>")
  .description("make hosts, or power them on again")
  .addOption(new Option("--variant <name>").choices(VARIANT_NAMES).default("bare"))
  .action(async (names: string[], { variant }: { variant: Variant }) => {
    const obstacle = whyNoLab();
    if (obstacle) throw new Error(obstacle);
    await rootLayers(variant); // built here, where its progress shows
    await ask("operator").catch(startOwner);
    for (const name of names) console.log(`${name} ${await ask("up", name, { variant })}`);
  });
program
  .command("exec <host> [command...]")
  .description("run a command, or a shell, on a host")
  .passThroughOptions()
  .action(async (name: string, command: string[]) => {
    const entry = await ask("hostEntry", name, { TERM: process.env.TERM ?? "dumb" });
    await runAttached([...entry, ...(command.length > 0 ? command : ["bash"])]);
  });
program
  .command("run <command...>")
  .description("run a command at 10.99.0.1, with the lab's KKCTL_HOME and nats-server")
  .passThroughOptions()
  .action(async (command: string[]) => {
    const { entry, dir } = await ask("operator");
    await runAttached([...entry, ...command], await kkctlEnv({ home: `${dir}/kkctl-home` }));
  });
program
  .command("plan")
  .description("write a plan for the hosts and print its path")
  .option("--kubernetes", "for a cluster; waits for the cluster lock and holds it until `down`", false)
  .action(async ({ kubernetes }: { kubernetes: boolean }) => console.log(await ask("plan", kubernetes)));
program
  .command("off <host>")
  .description("cut a host's power")
  .action((name: string) => ask("off", name));
program
  .command("down")
  .description("remove the lab")
  .action(() => ask("down"));
program
  .command("warm [versions...]")
  .description("fill the cache, with further Kubernetes versions if given")
  .action(warmCache);

await program.parseAsync().catch((error: Error) => {
  say(error.message);
  process.exitCode = 1;
});
