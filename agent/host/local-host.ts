import { createHash } from "node:crypto";
import { createReadStream, existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, type Stats } from "node:fs";
import { chmod, open, readFile, rename, rm, symlink, unlink, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { Readable } from "node:stream";
import { KkError } from "../../shared/errors.ts";
import { appendText, makeFolders, replaceFile, syncFolder, temporaryFor, withFile } from "./atomic-write.ts";
import { FileMemo } from "./file-memo.ts";
import type { FileBody, FileInfo, Host, RunOptions, RunResult, StartedProgram, WriteOptions } from "./host.ts";
import { checkPath, linkTarget, resolveUnder, statOf, unlessMissing } from "./paths.ts";
import { commandFailed, findProgram, runProgram } from "./programs.ts";
import { removeEmptyFolder, removeTree } from "./remove-tree.ts";
import { explainWrite, notAFile } from "./write-errors.ts";

const VERSION_TIMEOUT_MS = 30_000;
/** A file up to this size is read at once, which is cheaper than four trips through the thread pool. */
const SMALL_BYTES = 512 * 1024;

/** This machine, or with `root`, a folder that stands for it and that no path or link can leave. */
export function createHost(root?: string): Host {
  if (root === undefined) return new LocalHost("");
  mkdirSync(root, { recursive: true });
  return new LocalHost(realpathSync(root));
}

class LocalHost implements Host {
  readonly confined: boolean;
  readonly #root: string;
  readonly #digests = new FileMemo();
  readonly #versions = new FileMemo();
  readonly #writes = new Map<string, Promise<void>>();
  readonly #watchers = new Set<(program: StartedProgram) => void>();
  readonly #selinux: boolean;
  // An agent that is not root stands in for root, so its own user and group read as 0.
  readonly #self = { uid: process.getuid?.() ?? 0, gid: process.getgid?.() ?? 0 };

  constructor(root: string) {
    this.#root = root;
    this.confined = root !== "";
    this.#selinux = !this.confined && existsSync("/sys/fs/selinux/enforce");
  }

  async read(path: string): Promise<Buffer | undefined> {
    const location = this.#locate(path);
    const found = statOf(location);
    return found && unlessMissing(contentOf(location, found));
  }

  async readText(path: string): Promise<string | undefined> {
    return (await this.read(path))?.toString();
  }

  readStream(path: string): Readable {
    const locate = (): string => this.#locate(path);
    async function* chunks(): AsyncIterable<Buffer> {
      yield* createReadStream(locate());
    }
    return Readable.from(chunks(), { objectMode: false });
  }

  async readLink(path: string): Promise<string | undefined> {
    return linkTarget(this.#locate(path, false));
  }

  async realPath(path: string): Promise<string> {
    return resolveUnder(this.#root, path, true);
  }

  async stat(path: string): Promise<FileInfo | undefined> {
    const found = statOf(this.#locate(path));
    if (!found) return undefined;
    return {
      type: typeOf(found),
      mode: found.mode & 0o7777,
      uid: found.uid === this.#self.uid ? 0 : found.uid,
      gid: found.gid === this.#self.gid ? 0 : found.gid,
      size: found.size,
      mtimeMs: found.mtimeMs,
      ctimeMs: found.ctimeMs,
    };
  }

  async digest(path: string): Promise<string | undefined> {
    return this.#digests.get(this.#locate(path), digestOfFile);
  }

  async list(folder: string): Promise<string[]> {
    const location = this.#locate(folder);
    return statOf(location)?.isDirectory() ? ((await unlessMissing(namesIn(location))) ?? []) : [];
  }

  async write(path: string, body: FileBody, options: WriteOptions = {}): Promise<void> {
    const location = this.#root + (await this.realPath(path));
    const newFolders = this.#unlabelled(dirname(location));
    await this.#inTurn(temporaryFor(location), path, async () => {
      const old = statOf(location);
      if (old && !old.isFile()) throw notAFile(path);
      await replaceFile(location, body, {
        mode: options.mode ?? (old ? old.mode & 0o7777 : 0o644),
        uid: (options.uid ?? old?.uid) || this.#self.uid,
        gid: (options.gid ?? old?.gid) || this.#self.gid,
      });
    });
    await this.#label([...newFolders, location]);
  }

  async append(path: string, text: string, { sync }: { readonly sync: boolean }): Promise<void> {
    await appendText(this.#locate(path), text, sync).catch((caught: unknown) => {
      throw explainWrite(path, caught);
    });
  }

  async writeInPlace(path: string, text: string): Promise<void> {
    await writeFile(this.#locate(path), text);
  }

  async remove(path: string): Promise<void> {
    const location = this.#locate(path, false);
    await unlessMissing(unlink(location).then(() => syncFolder(dirname(location))));
  }

  async symlink(target: string, path: string): Promise<void> {
    const location = this.#locate(path, false);
    const temporary = temporaryFor(location);
    const newFolders = this.#unlabelled(dirname(location));
    await this.#inTurn(temporary, path, async () => {
      await makeFolders(dirname(location), 0o755);
      await rm(temporary, { force: true });
      await symlink(target, temporary);
      await rename(temporary, location).finally(() => rm(temporary, { force: true }));
      await syncFolder(dirname(location));
    });
    await this.#label([...newFolders, location]);
  }

  async makeFolder(path: string, mode = 0o755): Promise<void> {
    const newFolders = this.#unlabelled(path);
    await makeFolders(this.#locate(path), mode);
    await this.#label(newFolders);
  }

  async makePrivateFolder(path: string): Promise<void> {
    await this.makeFolder(path, 0o700);
    await chmod(this.#locate(path), 0o700);
  }

  async removeEmptyFolder(path: string): Promise<void> {
    await removeEmptyFolder(this.#locate(path, false));
  }

  async removeTree(path: string): Promise<void> {
    const resolved = resolveUnder(this.#root, path, false);
    if (resolved === "/") {
      throw new KkError({ code: "change-refused", message: `${path} is the root folder`, remedy: "Name another." });
    }
    await removeTree(this.#root + resolved);
  }

  watchPrograms(listener: (program: StartedProgram) => void): () => void {
    this.#watchers.add(listener);
    return () => this.#watchers.delete(listener);
  }

  async which(program: string): Promise<string | undefined> {
    return this.confined ? undefined : findProgram(program);
  }

  async versionText(path: string): Promise<string> {
    const ask = async (): Promise<string | undefined> => {
      const { exitCode, stdout } = await this.tryRun([path, "--version"], { timeoutMs: VERSION_TIMEOUT_MS });
      return exitCode === 0 ? stdout : undefined;
    };
    return (await this.#versions.get(this.#locate(path), ask)) ?? "";
  }

  async tryRun(argv: readonly string[], options?: RunOptions): Promise<RunResult> {
    if (this.confined)
      return { exitCode: 127, stdout: "", stderr: "an agent that was started with --root runs no programs" };
    return runProgram(argv, options, (program) => {
      for (const watcher of this.#watchers) watcher(program);
    });
  }

  async run(argv: readonly string[], options?: RunOptions): Promise<RunResult> {
    const result = await this.tryRun(argv, options);
    if (result.exitCode !== 0) throw commandFailed(argv, `exited with status ${result.exitCode}`, result);
    return result;
  }

  #locate(path: string, followLast = true): string {
    checkPath(path);
    return this.confined ? this.#root + resolveUnder(this.#root, path, followLast) : path;
  }

  /** With SELinux, the folders that have yet to be made for this one to exist, itself included. */
  #unlabelled(folder: string): string[] {
    return this.#selinux && !existsSync(folder) ? [...this.#unlabelled(dirname(folder)), folder] : [];
  }

  /** What is made gets the label of its folder, and keeps it when renamed, whatever the policy says of its path. */
  async #label(locations: readonly string[]): Promise<void> {
    if (this.#selinux && locations.length > 0) await runProgram(["restorecon", ...locations]);
  }

  /** Writes that share a temporary file take turns. */
  async #inTurn(temporary: string, path: string, work: () => Promise<void>): Promise<void> {
    const turn = (this.#writes.get(temporary) ?? Promise.resolve()).then(work, work);
    this.#writes.set(temporary, turn);
    try {
      await turn;
    } catch (caught) {
      throw explainWrite(path, caught);
    } finally {
      if (this.#writes.get(temporary) === turn) this.#writes.delete(temporary);
    }
  }
}

function typeOf(found: Stats): FileInfo["type"] {
  if (found.isFile()) return "file";
  return found.isDirectory() ? "directory" : "other";
}

async function namesIn(location: string): Promise<string[]> {
  return readdirSync(location).sort();
}

async function contentOf(location: string, found: Stats): Promise<Buffer> {
  return found.isFile() && found.size <= SMALL_BYTES ? readFileSync(location) : readFile(location);
}

// One buffer, reused, so that hashing a large binary leaves no garbage behind.
async function digestOfFile(location: string, size: number): Promise<string> {
  const hash = createHash("sha256");
  if (size <= SMALL_BYTES) return `sha256:${hash.update(readFileSync(location)).digest("hex")}`;
  const buffer = Buffer.allocUnsafe(Math.min(size, 512 * 1024));
  await withFile(open(location, "r"), async (file) => {
    for (let read = await file.read(buffer); read.bytesRead > 0; read = await file.read(buffer)) {
      hash.update(buffer.subarray(0, read.bytesRead));
    }
  });
  return `sha256:${hash.digest("hex")}`;
}
