import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { execa } from "execa";
import { cached } from "../lab/cache/store.ts";
import type { Lab } from "../lab/lab.ts";
import { type KkctlOptions, runKkctl } from "./kkctl.ts";

/** kkctl 0.1.0. */
export const FIRST_RELEASE = "9325db7";
const ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** Builds a commit from this repository's history, with today's libraries, and gives its `dist`. */
async function buildOf(name: string): Promise<string> {
  const { stdout: commit } = await execa("git", ["rev-parse", "--verify", "--short=12", `${name}^{commit}`], {
    cwd: ROOT,
  });
  const folder = await cached(`kkctl-${commit}`, commit, async (dir) => {
    await execa("git", ["archive", commit], { cwd: ROOT, buffer: false }).pipe("tar", [
      "--extract",
      "--directory",
      dir,
    ]);
    await symlink(join(ROOT, "node_modules"), join(dir, "node_modules"));
    await execa("npm", ["run", "build"], { cwd: dir });
  });
  return join(folder, "dist");
}

/** What makes `runKkctl` run the first release, or another commit. The first release does not start on nats-server 2.12 or later. */
export async function firstReleaseOptions(commit = FIRST_RELEASE): Promise<KkctlOptions> {
  return { dist: await buildOf(commit), nats: "2.10" };
}

/** Runs a command of that kkctl on the lab's state, and stops its coordinator. It throws if the command fails. */
export async function runFirstRelease(args: string[], lab: Lab, commit = FIRST_RELEASE): Promise<void> {
  const options = { lab, ...(await firstReleaseOptions(commit)) };
  for (const command of [args, ["coordinator", "stop"]]) {
    const { exitCode, stderr } = await runKkctl(command, options);
    if (exitCode !== 0) throw new Error(stderr);
  }
}
