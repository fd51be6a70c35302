import { constants } from "node:fs";
import { access, mkdir, mkdtemp, readdir, rename, rm, writeFile } from "node:fs/promises";
import { delimiter, isAbsolute, join } from "node:path";
import type { Artifact } from "../../compile/core/artifact.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { CHECKSUM_FILE_LIMIT, digestIn } from "../../shared/blobs/digest.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import { download } from "../../shared/http/download.ts";
import { HttpClient } from "../../shared/http/http-client.ts";
import { proxyFor, proxyFromEnvironment } from "../../shared/http/proxy.ts";
import { readTarMember } from "../../shared/tar-member.ts";
import { archOf } from "../../shared/values/arch.ts";
import { atLeast, bareVersion, parseVersion, type Version } from "../../shared/values/version.ts";

const VERSION = "v2.10.29";
const NATS_RELEASE = `github.com/nats-io/nats-server/releases/download/${VERSION}`;
const RELEASE_URL = `https://${NATS_RELEASE}/`;
const INSTALL_REMEDY = "Put nats-server 2.9.10 or later on PATH.";

/** Finds nats-server on PATH or in kkctl's cache, and downloads it to the cache if need be. It installs nothing. */
export async function findNatsServer(home: string, note: (line: string) => void): Promise<string> {
  const tools = join(home, "tools");
  const found = await natsServerOnPath(home);
  if (found) return found;
  note(`fetching nats-server into ${tools}`);
  await mkdir(tools, { recursive: true, mode: 0o700 });
  const causes: string[] = [];
  for (const fetch of [unpackDebianPackage, unpackRelease]) {
    const scratch = await mkdtemp(join(tools, "fetch-"));
    try {
      const fetched = await fetch(scratch);
      await natsVersionOf(fetched);
      await rename(fetched, join(tools, "nats-server"));
      return join(tools, "nats-server");
    } catch (caught) {
      causes.push(messageOf(caught));
    } finally {
      await rm(scratch, { recursive: true, force: true });
    }
  }
  const message = ["nats-server is not on PATH, and could not be fetched:", ...causes].join("\n");
  throw new KkError({ code: "download-failed", message, remedy: INSTALL_REMEDY });
}

/** The pinned release of nats-server for Linux. */
export function natsArtifact(arch: string): Artifact {
  return { key: `${NATS_RELEASE}/${natsArchiveName("linux", arch)}`, checksumKey: `${NATS_RELEASE}/SHA256SUMS` };
}

/** Puts the pinned release's binary in `folder`, once it matches its published checksum, and gives its path. */
export async function unpackRelease(folder: string, releaseUrl: string = RELEASE_URL): Promise<string> {
  const name = natsArchiveName(process.platform, archOf(process.arch) ?? process.arch);
  const http = new HttpClient({ route: (url) => ({ proxy: proxyFor(url, proxyFromEnvironment()) }) });
  try {
    const sums = await http.send(new URL("SHA256SUMS", releaseUrl));
    if (sums.status !== 200) throw await sums.failure();
    const digest = digestIn((await sums.bytes(CHECKSUM_FILE_LIMIT)).toString(), name);
    if (!digest) throw new Error(`${releaseUrl} has no ${name}`);
    const store = new BlobStore(folder);
    await download(store, digest, (headers) => http.send(new URL(name, releaseUrl), { headers }));
    const binary = await readTarMember(store.path(digest), /(^|\/)nats-server$/);
    if (!binary) throw new Error(`${name} holds no nats-server`);
    await writeFile(join(folder, "nats-server"), binary, { mode: 0o700 });
    return join(folder, "nats-server");
  } finally {
    await http.close();
  }
}

export async function natsServerOnPath(home: string): Promise<string | undefined> {
  // Debian puts it in /usr/sbin, which is not on a user's PATH.
  const folders = [...(process.env.PATH ?? "").split(delimiter).filter(isAbsolute), "/usr/sbin", join(home, "tools")];
  for (const path of folders.map((folder) => join(folder, "nats-server"))) {
    if (await isProgram(path)) return path;
  }
  return undefined;
}

/** The version of a nats-server binary. It throws if that is too old. */
export async function natsVersionOf(binary: string): Promise<Version> {
  const { execa } = await import("execa"); // slow to load, and most commands find a coordinator serving
  const { stdout, shortMessage } = await execa(binary, ["--version"], { reject: false });
  const found = /v(\d+\.\d+\.\d+)/.exec(stdout ?? "")?.[1];
  const version = found === undefined ? undefined : parseVersion(found);
  if (version && atLeast(version, 2, 9, 10)) return version;
  const message = version
    ? `${binary} is version ${bareVersion(version)}, which is too old`
    : `${binary} does not tell its version: ${shortMessage ?? stdout}`;
  throw new KkError({ code: "coordinator-failed", message, remedy: INSTALL_REMEDY });
}

/**
 * Takes nats-server from Debian's package. apt checks the package against the archive's signed lists, and needs no root
 * to download.
 */
async function unpackDebianPackage(scratch: string): Promise<string> {
  const { execa } = await import("execa");
  const options = { cwd: scratch, timeout: 300_000 };
  await execa("apt-get", ["download", "nats-server"], options);
  const [archive = ""] = await readdir(scratch);
  await execa("dpkg-deb", ["--extract", archive, "."], options);
  const inSbin = join(scratch, "usr/sbin/nats-server");
  return (await isProgram(inSbin)) ? inSbin : join(scratch, "usr/bin/nats-server");
}

function isProgram(path: string): Promise<boolean> {
  return access(path, constants.X_OK).then(
    () => true,
    () => false,
  );
}

function natsArchiveName(platform: string, arch: string): string {
  return `nats-server-${VERSION}-${platform}-${arch}.tar.gz`;
}
