import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { cached } from "../lab/cache/store.ts";
import type { Lab } from "../lab/lab.ts";
import { type KkctlOptions, runKkctl } from "./kkctl.ts";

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

/** What makes `runKkctl` run the first release, which does not start on nats-server 2.12 or later. */
export async function firstReleaseOptions(): Promise<KkctlOptions> {
  return { dist: await firstRelease(), nats: "2.10" };
}

/** Runs a command of the first release on the lab's state, and stops its coordinator. It throws if the command fails. */
export async function runFirstRelease(args: string[], lab: Lab): Promise<void> {
  const options = { lab, ...(await firstReleaseOptions()) };
  for (const command of [args, ["coordinator", "stop"]]) {
    const { exitCode, stderr } = await runKkctl(command, options);
    if (exitCode !== 0) throw new Error(stderr);
  }
}
