import { createReadStream } from "node:fs";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { formatSums, releaseIdOf } from "../../shared/agent-release.ts";
import { type Content, type Measured, measure } from "../../shared/blobs/digest.ts";
import { memoised } from "../../shared/collections.ts";
import { packageFile } from "../../shared/product.ts";
import { chooseRuntime, loadRuntime, type Platform, type Runtime } from "../../supply/downloads/node-runtime.ts";
import type { LoadedPlan } from "../../supply/plan-files/read-plan.ts";

export interface ReleaseFile extends Measured {
  readonly name: string;
  open(): Content;
  /** The gzipped content. It is made once, however many nodes get it. */
  compressed(): Promise<Buffer[]>;
}

/** All that a node needs to run the agent. */
export interface Release {
  readonly id: string;
  /** The digest of every file but SHA256SUMS, by name. */
  readonly digests: Readonly<Record<string, string>>;
  readonly files: readonly ReleaseFile[];
  /** Set if the release's Node.js is second best. The text says why, and what to do. */
  readonly caveat?: string;
}

const SHIPPED = {
  "kk-agent.mjs": "dist/kk-agent.mjs",
  "kk-agent.service": "deploy/kk-agent.service",
  "kk-agent.sh": "deploy/kk-agent.sh",
  "install-agent.sh": "deploy/install-agent.sh",
};

/** Makes a function that gives the release for a platform. Each runtime is read or downloaded only once. */
export function releasesFor(loaded: LoadedPlan): (platform: Platform) => Promise<Release> {
  const byPlatform = new Map<string, Promise<Release>>();
  const byRuntime = new Map<string, Promise<Release>>();
  const find = async (platform: Platform): Promise<Release> => {
    const choice = await chooseRuntime(loaded, platform);
    return memoised(byRuntime, JSON.stringify([choice, platform.arch]), () =>
      loadRuntime(loaded, choice, platform.arch).then(assemble),
    );
  };
  return (platform) => memoised(byPlatform, `${platform.arch} ${platform.glibc}`, () => find(platform));
}

async function assemble({ open, caveat }: Runtime): Promise<Release> {
  const shipped = Object.entries(SHIPPED).map(([name, path]) =>
    fileOf(name, () => createReadStream(packageFile(path))),
  );
  const files = await Promise.all([fileOf("node", open), ...shipped]);
  const digests = Object.fromEntries(files.map(({ name, digest }) => [name, digest]));
  const sums = await fileOf("SHA256SUMS", () => [Buffer.from(formatSums(digests))]);
  return { id: releaseIdOf(digests), digests, files: [...files, sums], caveat };
}

async function fileOf(name: string, open: () => Content): Promise<ReleaseFile> {
  let compressed: Promise<Buffer[]> | undefined;
  const compress = async (): Promise<Buffer[]> => {
    const parts: Buffer[] = [];
    await pipeline(open(), createGzip({ level: 1, chunkSize: 1024 * 1024 }), async (output): Promise<void> => {
      for await (const part of output) parts.push(part);
    });
    return parts;
  };
  return { name, ...(await measure(open())), open, compressed: (): Promise<Buffer[]> => (compressed ??= compress()) };
}
