import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { chmod, mkdir, mkdtemp, readdir, rename, rm, stat } from "node:fs/promises";
import { join, resolve } from "node:path";
import { takeLock } from "../lock.ts";
import { say } from "../shell.ts";

export async function cacheRoot(): Promise<string> {
  const root = resolve(process.env.KKCTL_LAB_CACHE || "/var/tmp/kkctl-lab");
  await mkdir(root, { recursive: true });
  const { uid } = await stat(root);
  // Programs are run from the cache, and anyone can make a folder in /var/tmp.
  if (uid !== 0 && uid !== process.getuid?.()) {
    throw new Error(`${root} belongs to another user. Set KKCTL_LAB_CACHE to a folder of your own.`);
  }
  return root;
}

/**
 * Returns the folder that `build` fills, building it only if no process has done so for this recipe.
 * The recipe is any JSON value, and must change whenever the result would.
 */
export async function cached(name: string, recipe: unknown, build: (dir: string) => Promise<unknown>): Promise<string> {
  const root = await cacheRoot();
  const key = `${name}-${createHash("sha256").update(JSON.stringify(recipe)).digest("hex").slice(0, 10)}`;
  const entry = join(root, key);
  if (existsSync(entry)) return entry;

  const lock = await takeLock(join(root, `.${key}.lock`), `another process to build ${name}`);
  const removePartials = async (): Promise<void> => {
    const partials = (await readdir(root)).filter((file) => file.startsWith(`.${key}.partial`));
    for (const partial of partials) await rm(join(root, partial), { recursive: true, force: true });
  };
  try {
    if (existsSync(entry)) return entry;
    say(`building ${name} in ${root}`);
    const partial = await mkdtemp(join(root, `.${key}.partial`));
    await chmod(partial, 0o755);
    await build(partial);
    await rename(partial, entry);
    return entry;
  } finally {
    await removePartials().finally(lock.release);
  }
}
