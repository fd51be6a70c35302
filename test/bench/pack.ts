import { fork } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import { lazy } from "../lab/shell.ts";
import { tempDir } from "../support/index.ts";

const MOST_IN_A_PACK = 1250;

/** Bundled as the agent is, since a TypeScript loader would slow it. */
const program = lazy(async () => {
  const outfile = join(tempDir("pack"), "pack.mjs");
  const js =
    'import { createRequire as makeRequire } from "node:module"; const require = makeRequire(import.meta.url);';
  const entryPoints = [fileURLToPath(new URL("pack-main.ts", import.meta.url))];
  await build({ entryPoints, outfile, bundle: true, platform: "node", format: "esm", banner: { js } });
  return outfile;
});

/** A process of pack-main.ts. It ends with this one at the latest. */
export async function startPack() {
  // The agent's unit sets the same number of threads.
  const child = fork(await program(), { execArgv: [], env: { ...process.env, UV_THREADPOOL_SIZE: "16" } });
  const exited = once(child, "exit");
  const waiting = new Map();
  let calls = 0;
  child.on("message", ({ id, value }) => waiting.get(id)(value));
  return {
    call(name, ...args) {
      const id = ++calls;
      child.send({ id, name, args });
      const lost = exited.then(() => Promise.reject(new Error(`a pack ended during ${name}`)));
      return Promise.race([new Promise((resolve) => waiting.set(id, resolve)), lost]);
    },
    signal: (name) => child.kill(name),
    stop: () => child.kill("SIGKILL") && exited,
  };
}

/** One for each core at least, and enough that none outgrows Node.js's heap. */
export function startPacks(servers) {
  return Promise.all(Array.from({ length: Math.max(2, Math.ceil(servers / MOST_IN_A_PACK)) }, startPack));
}
