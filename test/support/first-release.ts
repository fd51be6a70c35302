import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { cached } from "../lab/cache/store.ts";
import type { Lab } from "../lab/lab.ts";
import { kkctlEnv } from "./kkctl.ts";

/** kkctl 0.1.0. */
const COMMIT = "9325db7";
const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** Builds it from this repository's history, and gives its `dist`. */
async function firstRelease(): Promise<string> {
  const folder = await cached("kkctl-0.1.0", COMMIT, async (dir) => {
    await execa("git", ["archive", COMMIT], { cwd: ROOT, buffer: false }).pipe("tar", [
      "--extract",
      "--directory",
      dir,
    ]);
    await symlink(join(ROOT, "node_modules"), join(dir, "node_modules"));
    await execa("npm", ["run", "build"], { cwd: dir });
  });
  return join(folder, "dist");
}

/** Runs a command of the first release on the lab's state, and stops its coordinator. It throws if the command fails. */
export async function runFirstRelease(args: string[], lab: Lab): Promise<void> {
  const kkctl = [process.execPath, join(await firstRelease(), "kkctl.mjs")];
  // It does not start on nats-server 2.12 or later.
  const env = await kkctlEnv({ lab, nats: "2.10" });
  await lab.exec([...kkctl, ...args], { env });
  await lab.exec([...kkctl, "coordinator", "stop"], { env });
}
