import { readFile } from "node:fs/promises";
import { promisify } from "node:util";
import { gzip } from "node:zlib";
import { formatSums, releaseIdOf } from "../../shared/agent-release.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { packageFile } from "../../shared/package-file.ts";
import type { LoadedPlan } from "../plan/index.ts";
import { chooseRuntime, loadRuntime, type Platform } from "./runtime.ts";

export interface ReleaseFile {
  readonly name: string;
  readonly content: Buffer;
  /** Made once, however many nodes get it. */
  compressed(): Promise<Buffer>;
}

/** All that a node needs to run the agent. */
export interface Release {
  readonly id: string;
  /** By name, of every file but SHA256SUMS. */
  readonly digests: Readonly<Record<string, string>>;
  readonly files: readonly ReleaseFile[];
}

const SHIPPED = {
  "kk-agent.mjs": "dist/kk-agent.mjs",
  "kk-agent.service": "deploy/kk-agent.service",
  "kk-agent.sh": "deploy/kk-agent.sh",
  "install-agent.sh": "deploy/install-agent.sh",
};

/** Gives the release for a kind of host, and reads or downloads each runtime once. */
export function releasesFor(loaded: LoadedPlan): (platform: Platform) => Promise<Release> {
  const byPlatform = new Map<string, Promise<Release>>();
  const byRuntime = new Map<string, Promise<Release>>();
  const find = async (platform: Platform): Promise<Release> => {
    const kind = chooseRuntime(loaded, platform);
    return once(byRuntime, `${kind} ${platform.arch}`, () => loadRuntime(loaded, kind, platform.arch).then(assemble));
  };
  return (platform) => once(byPlatform, `${platform.arch} ${platform.glibc}`, () => find(platform));
}

function once<Value>(known: Map<string, Value>, key: string, make: () => Value): Value {
  const value = known.get(key) ?? make();
  known.set(key, value);
  return value;
}

async function assemble(runtime: Buffer): Promise<Release> {
  const shipped = Object.entries(SHIPPED).map(async ([name, path]) => fileOf(name, await readFile(packageFile(path))));
  const files = [fileOf("node", runtime), ...(await Promise.all(shipped))];
  const digests = Object.fromEntries(files.map(({ name, content }) => [name, digestOf(content)]));
  const sums = fileOf("SHA256SUMS", Buffer.from(formatSums(digests)));
  return { id: releaseIdOf(digests), digests, files: [...files, sums] };
}

function fileOf(name: string, content: Buffer): ReleaseFile {
  let compressed: Promise<Buffer> | undefined;
  const compress = (): Promise<Buffer> => promisify(gzip)(content, { level: 1, chunkSize: 1024 * 1024 });
  return { name, content, compressed: (): Promise<Buffer> => (compressed ??= compress()) };
}
