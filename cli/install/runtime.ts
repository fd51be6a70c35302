import { createReadStream, existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { createArtifactSource } from "../../coordinator/artifacts/index.ts";
import { glibcVersions } from "../../shared/agent-release.ts";
import { BlobStore, CHUNK_BYTES } from "../../shared/blobs/blob-store.ts";
import { digestIn } from "../../shared/blobs/checksum-file.ts";
import { type Content, digestOf } from "../../shared/blobs/digest.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import { blobFolder, kkctlHome } from "../../shared/home.ts";
import { readTarMember } from "../../shared/tar-member.ts";
import { type Arch, archOf } from "../../shared/values/arch.ts";
import { type LoadedPlan, resolvePlanPath } from "../plan/index.ts";

const OFFICIAL_VERSION = "v22.21.1";
const OFFICIAL_GLIBC = "2.28";
const ELF_MACHINES: Record<Arch, number> = { amd64: 0x3e, arm64: 0xb7 };

/** Which build of Node.js an agent runs on. */
export type RuntimeKind = "named" | "own" | "official";

export interface Platform {
  readonly arch: Arch;
  /** Left out where the node has not been asked. */
  readonly glibc?: string;
}

export function chooseRuntime({ plan }: LoadedPlan, { arch, glibc = OFFICIAL_GLIBC }: Platform): RuntimeKind {
  if (plan.spec.agent.runtime[arch] !== undefined) return "named";
  const suffices = (needed: string | undefined): boolean =>
    needed !== undefined && glibc !== "" && glibc.localeCompare(needed, "en", { numeric: true }) >= 0;
  if (archOf(process.arch) === arch && suffices(glibcOfSelfContainedNode())) return "own";
  if (suffices(OFFICIAL_GLIBC)) return "official";
  const has = glibc === "" ? "no glibc" : `glibc ${glibc}`;
  throw new KkError({
    code: "host-unsupported",
    message: `the host has ${has}, and the agent's Node.js needs glibc ${OFFICIAL_GLIBC} or later`,
    remedy: `Name a build of Node.js 20.19 or later for this host in agent.runtime.${arch}. For CentOS 7, take a glibc-217 one from unofficial-builds.nodejs.org.`,
  });
}

/** Opens the `node` binary. kkctl's own and a bundle's are read in place, not held in memory. */
export async function loadRuntime(loaded: LoadedPlan, kind: RuntimeKind, arch: Arch): Promise<() => Content> {
  if (kind === "own") return () => createReadStream(process.execPath, { highWaterMark: CHUNK_BYTES });
  const named = loaded.plan.spec.agent.runtime[arch];
  const bundled = loaded.bundledRuntime?.(arch);
  if (bundled && (named === undefined || !existsSync(resolvePlanPath(loaded.folder, named)))) return bundled.open;
  const path = named === undefined ? await officialArchive(loaded, arch) : resolvePlanPath(loaded.folder, named);
  try {
    const content = await readFile(path);
    const isGzip = content[0] === 0x1f && content[1] === 0x8b;
    const binary = isGzip ? await readTarMember(path, /(^|\/)bin\/node$/) : content;
    if (binary?.toString("latin1", 0, 4) !== "\x7fELF") throw new Error("it is no program, and holds no bin/node");
    if (!isProgramFor(binary, arch)) throw new Error("it is for another processor");
    return () => [binary];
  } catch (caught) {
    throw new KkError({
      code: "input-unreadable",
      message: `${path} cannot be the agent's runtime on ${arch}: ${messageOf(caught)}`,
      remedy: `Name a Linux \`node\` binary, or a Node.js release's .tar.gz, in agent.runtime.${arch}.`,
      source: loaded.plan.locate("agent", "runtime", arch),
    });
  }
}

/** Takes a file's first bytes. */
export function isProgramFor(start: Buffer, arch: Arch): boolean {
  return (
    start.length >= 20 && start.toString("latin1", 0, 4) === "\x7fELF" && start.readUInt16LE(18) === ELF_MACHINES[arch]
  );
}

export function runtimeArtifact(arch: Arch): { key: string; checksumKey: string } {
  const folder = `nodejs.org/dist/${OFFICIAL_VERSION}`;
  const file = `node-${OFFICIAL_VERSION}-linux-${arch === "amd64" ? "x64" : arch}.tar.gz`;
  return { key: `${folder}/${file}`, checksumKey: `${folder}/SHASUMS256.txt` };
}

async function officialArchive({ plan, folder }: LoadedPlan, arch: Arch): Promise<string> {
  const artifact = runtimeArtifact(arch);
  if (plan.spec.downloads.folder !== undefined) {
    const downloads = resolvePlanPath(folder, plan.spec.downloads.folder);
    const read = (key: string): Promise<Buffer | undefined> => readFile(join(downloads, key)).catch(() => undefined);
    const [archive, sums] = await Promise.all([read(artifact.key), read(artifact.checksumKey)]);
    if (archive && sums) {
      if (digestOf(archive) === digestIn(sums.toString(), artifact.key)) return join(downloads, artifact.key);
      const message = `${join(downloads, artifact.key)} does not match its published checksum`;
      throw new KkError({ code: "digest-mismatch", message, remedy: "Download it again." });
    }
  }
  const source = createArtifactSource(new BlobStore(blobFolder(kkctlHome())));
  const { signal } = new AbortController();
  return source.fetch(artifact, await source.resolve(artifact, plan, signal), plan, signal);
}

/** The glibc that this Node.js was built for, unless it needs libraries of the machine that it is on. */
function glibcOfSelfContainedNode(): string | undefined {
  const usesSystemLibrary = Object.entries(process.config.variables).some(
    ([name, value]) => (name.startsWith("node_shared") && String(value) === "true") || /icu-system/.test(String(value)),
  );
  return process.platform !== "linux" || usesSystemLibrary ? undefined : glibcVersions().built;
}
