import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, realpathSync, type Stats } from "node:fs";
import { chmod, lstat, readdir, statfs, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { Readable } from "node:stream";
import { memoised } from "../../shared/collections.ts";
import { KkError } from "../../shared/errors.ts";
import { TRANSFER_MS } from "./file-calls.ts";
import { explainFileError, type FileVerb, missingFile, notAFile } from "./file-errors.ts";
import { FileMemo, PlainFiles, stampOf } from "./file-memo.ts";
import type {
  Edit,
  FileBody,
  FileInfo,
  HeldFile,
  Host,
  RunOptions,
  RunResult,
  StartedProgram,
  WriteOptions,
} from "./host.ts";
import {
  type Entry,
  type Follow,
  isKernelPath,
  kernelEntry,
  PassedFolders,
  ResolvedPath,
  readLinkAt,
  unlessMissing,
} from "./paths.ts";
import { commandFailed, findProgram, runProgram } from "./programs.ts";
import { chunksOf, contentOf, digestOfFile } from "./reads.ts";
import {
  type Attributes,
  appendText,
  makeFolder,
  removeEmptyFolder,
  removeFile,
  removeTree,
  replaceFile,
  replaceLink,
  temporaryFor,
} from "./writes.ts";

const VERSION_TIMEOUT_MS = 30_000;
const MOST_EDITS = 10;

/** Gives this machine as a host, or with `root`, a folder that stands for it and that no path or link can leave. */
export function createHost(root?: string): Host {
  if (root !== undefined) mkdirSync(root, { recursive: true });
  return new LocalHost({
    root: root === undefined ? "" : realpathSync(root),
    selinux: root === undefined && existsSync("/sys/fs/selinux/enforce"),
    digests: new FileMemo(),
    versions: new FileMemo(),
    plainFiles: new PlainFiles(),
    writes: new Map(),
    watchers: new Set(),
  });
}

/** What a host shares with its views. */
interface Machine {
  readonly root: string;
  readonly selinux: boolean;
  readonly digests: FileMemo;
  readonly versions: FileMemo;
  readonly plainFiles: PlainFiles;
  readonly writes: Map<string, Promise<void>>;
  readonly watchers: Set<(program: StartedProgram) => void>;
}

// An agent that is not root stands in for root, so its own user and group read as 0.
const SELF = { uid: process.getuid?.() ?? 0, gid: process.getgid?.() ?? 0 };

class LocalHost implements Host {
  readonly confined: boolean;
  readonly machine: Machine;
  /** Only a view has these two. */
  readonly #passed: PassedFolders | undefined;
  readonly #answers: Map<string, Promise<unknown>> | undefined;

  constructor(machine: Machine, isView = false) {
    this.confined = machine.root !== "";
    this.machine = machine;
    this.#passed = isView ? new PassedFolders() : undefined;
    this.#answers = isView ? new Map() : undefined;
  }

  view(): this {
    return new LocalHost(this.machine, true) as this;
  }

  once<Answer>(question: string, ask: () => Promise<Answer>): Promise<Answer> {
    return this.#answers ? (memoised(this.#answers, question, ask) as Promise<Answer>) : ask();
  }

  read(path: string): Promise<Buffer | undefined> {
    return this.#look(path, "trusted", async (entry) => entry.found && unlessMissing(contentOf(entry)));
  }

  async readText(path: string): Promise<string | undefined> {
    return (await this.read(path))?.toString();
  }

  readStream(path: string): Readable {
    const resolve = (): Promise<ResolvedPath> => ResolvedPath.open(this.machine.root, path, "trusted");
    async function* chunks(): AsyncIterable<Buffer> {
      let resolved: ResolvedPath | undefined;
      try {
        resolved = await resolve();
        const { found } = resolved.last;
        if (!found?.isFile()) throw found ? notAFile(path) : missingFile(path);
        yield* chunksOf(resolved.last);
      } catch (caught) {
        throw explainFileError("read", path, caught);
      } finally {
        await resolved?.close();
      }
    }
    return Readable.from(chunks(), { objectMode: false });
  }

  readLink(path: string): Promise<string | undefined> {
    return this.#look(path, "on-the-way", async (entry) =>
      entry.found?.isSymbolicLink() ? readLinkAt(entry) : undefined,
    );
  }

  realPath(path: string): Promise<string> {
    return this.once(`real ${path}`, () => this.#at("read", path, "trusted", async ({ last }) => last.path));
  }

  hold<Result>(path: string, use: (file: HeldFile | undefined) => Promise<Result>): Promise<Result> {
    return this.#at("read", path, "on-the-way", ({ last }) =>
      use(
        last.found && {
          info: this.#infoOf(last.found),
          isPlain: () => this.machine.plainFiles.has(last),
          location: last.location,
          read: () => contentOf(last),
          stream: () => chunksOf(last),
          digest: () => this.machine.digests.get(last, digestOfFile),
        },
      ),
    );
  }

  stat(path: string): Promise<FileInfo | undefined> {
    return this.#look(path, "trusted", async ({ found }) => found && this.#infoOf(found));
  }

  describe(path: string): ReturnType<Host["describe"]> {
    return this.#look(path, "trusted", async (entry) => {
      // An inspection goes on to ask this of every file.
      if (!isKernelPath(path)) this.#answers?.set(`real ${path}`, Promise.resolve(entry.path));
      return (
        entry.found && { ...this.#infoOf(entry.found), digest: await this.machine.digests.get(entry, digestOfFile) }
      );
    });
  }

  freeBytes(path: string): Promise<bigint> {
    return this.#at("read", path, "trusted", async ({ lastFound: { location, calls } }) => {
      const { bavail, bsize } = await calls.run(() => statfs(location, { bigint: true }));
      return bavail * bsize;
    });
  }

  digest(path: string): Promise<string | undefined> {
    return this.#look(path, "trusted", (entry) => this.machine.digests.get(entry, digestOfFile));
  }

  async list(folder: string): Promise<string[]> {
    const names = this.#look(folder, "trusted", async ({ found, location, calls }) =>
      found?.isDirectory() ? unlessMissing(calls.run(() => readdir(location))) : [],
    );
    return (await names)?.sort() ?? [];
  }

  async write(path: string, body: FileBody, options: WriteOptions = {}): Promise<void> {
    await this.#replace(path, "trusted", async (old) => {
      const attributes = this.#attributesFor(old, options);
      const written = await replaceFile(old, body, attributes);
      if (attributes.like === undefined) await this.machine.plainFiles.add({ ...old, found: written });
      return attributes;
    });
  }

  async edit(path: string, edit: Edit): Promise<void> {
    for (let attempt = 1, done = false; !done; attempt++) {
      if (attempt > MOST_EDITS) {
        const message = `another program changed ${path} each time that kkctl was about to`;
        throw new KkError({ code: "path-conflict", message, remedy: "Stop that program, and apply again." });
      }
      await this.#replace(path, "trusted", async (old) => {
        const attributes = this.#attributesFor(old, {});
        const body = edit(old.found && (await contentOf(old)));
        const isUnchanged = async (): Promise<boolean> =>
          stampOf(await unlessMissing(old.calls.run(() => lstat(old.slot)))) === stampOf(old.found);
        done = (await replaceFile(old, body, attributes, isUnchanged)) !== undefined;
        return attributes;
      });
    }
  }

  append(path: string, text: string, { sync }: { readonly sync: boolean }): Promise<void> {
    return this.#at("write", path, "trusted", ({ last }) => appendText(last, text, sync));
  }

  async writeInPlace(path: string, text: string): Promise<void> {
    const resolved = await ResolvedPath.open(this.machine.root, path, "trusted");
    const { found, location, calls } = resolved.last;
    await calls.run(() => writeFile(location, text, { flag: found ? "w" : "wx" })).finally(() => resolved.close());
  }

  remove(path: string): Promise<void> {
    return this.#at("remove", path, "on-the-way", async ({ last }) => last.found && removeFile(last));
  }

  async symlink(destination: string, path: string, uid = 0): Promise<void> {
    await this.#replace(path, "on-the-way", async (entry) => {
      await replaceLink(entry, destination, uid || SELF.uid);
      return {};
    });
  }

  async makeFolder(path: string, mode = 0o755): Promise<void> {
    await this.#label(await this.#makeFolders(path, path, mode));
  }

  async makePrivateFolder(path: string): Promise<void> {
    await this.makeFolder(path, 0o700);
    await this.#at(
      "write",
      path,
      "trusted",
      async ({ last }) => last.found && last.calls.run(() => chmod(last.location, 0o700)),
    );
  }

  removeEmptyFolder(path: string): Promise<void> {
    return this.#at("remove", path, "on-the-way", async ({ last }) => last.found && removeEmptyFolder(last));
  }

  removeTree(path: string): Promise<void> {
    return this.#at("remove", path, "on-the-way", async ({ last }) => {
      if (last.path === "/") {
        throw new KkError({ code: "change-refused", message: `${path} is the root folder`, remedy: "Name another." });
      }
      if (last.found) await removeTree(last, this.machine.root + last.path);
    });
  }

  watchPrograms(listener: (program: StartedProgram) => void): () => void {
    this.machine.watchers.add(listener);
    return () => this.machine.watchers.delete(listener);
  }

  async which(program: string): Promise<string | undefined> {
    return this.confined ? undefined : findProgram(program, undefined, this.#passed);
  }

  async versionText(path: string): Promise<string> {
    const ask = async (): Promise<string | undefined> => {
      const { exitCode, stdout } = await this.tryRun([path, "--version"], { timeoutMs: VERSION_TIMEOUT_MS });
      return exitCode === 0 ? stdout : undefined;
    };
    return (await this.#look(path, "trusted", (entry) => this.machine.versions.get(entry, ask))) ?? "";
  }

  async tryRun(argv: readonly string[], options?: RunOptions): Promise<RunResult> {
    if (this.confined)
      return { exitCode: 127, stdout: "", stderr: "an agent that was started with --root runs no programs" };
    if (options?.isQuery) return runProgram(argv, options, { passed: this.#passed });
    const onStart = (program: StartedProgram): void => {
      for (const watcher of this.machine.watchers) watcher(program);
    };
    return runProgram(argv, options, { onStart }).finally(() => {
      this.#passed?.forget();
      this.#answers?.clear();
    });
  }

  async run(argv: readonly string[], options?: RunOptions): Promise<RunResult> {
    const result = await this.tryRun(argv, options);
    if (result.exitCode !== 0) throw commandFailed(argv, `exited with status ${result.exitCode}`, result);
    return result;
  }

  async withInputFile<Result>(text: string, use: (path: string) => Promise<Result>): Promise<Result> {
    const path = `/run/kkctl-input-${randomUUID()}`;
    await this.write(path, text, { mode: 0o600 });
    return use(path).finally(() => this.remove(path));
  }

  async #at<Result>(
    verb: FileVerb,
    path: string,
    follow: Follow,
    use: (resolved: ResolvedPath) => Promise<Result>,
    named = path,
  ): Promise<Result> {
    let resolved: ResolvedPath | undefined;
    try {
      resolved = await ResolvedPath.open(this.machine.root, path, follow, this.#passed);
      return await use(resolved);
    } catch (caught) {
      throw explainFileError(verb, named, caught);
    } finally {
      if (verb === "remove") this.#passed?.forget();
      if (verb !== "read") this.#answers?.clear();
      await resolved?.close();
    }
  }

  async #look<Result>(path: string, follow: Follow, use: (entry: Entry) => Promise<Result>): Promise<Result> {
    if (this.confined || !isKernelPath(path)) {
      return this.#at("read", path, follow, ({ last }) => use(last));
    }
    return use(await kernelEntry(path, follow));
  }

  /** Makes the folders on the way, and has `put` fill the slot. Writes that share a temporary file take turns. */
  async #replace(path: string, follow: Follow, put: (old: Entry) => Promise<{ like?: string }>): Promise<void> {
    const { real, hasFolder } = await this.#at("write", path, follow, async ({ last, firstMissing = last }) => ({
      real: last.path,
      hasFolder: firstMissing === last,
    }));
    const work = async (): Promise<void> => {
      const folders = hasFolder ? [] : await this.#makeFolders(dirname(real), path, 0o755);
      const fill = ({ last, firstMissing = last }: ResolvedPath): ReturnType<typeof put> => {
        // A folder that has gone again is not held, and could be a link by now.
        if (firstMissing !== last) throw missingFile(dirname(path));
        if (follow === "trusted" && last.found && !last.found.isFile()) throw notAFile(path);
        return put(last);
      };
      const { like } = await this.#at("write", real, follow, fill, path);
      await this.#label(like === undefined ? [...folders, real] : folders);
    };
    const temporary = temporaryFor(real);
    const turn = (this.machine.writes.get(temporary) ?? Promise.resolve()).then(work, work);
    this.machine.writes.set(temporary, turn);
    await turn.finally(() => this.machine.writes.get(temporary) === turn && this.machine.writes.delete(temporary));
  }

  /** Makes a folder and its missing parents, and gives those that it made. */
  async #makeFolders(path: string, named: string, mode: number): Promise<string[]> {
    const made: string[] = [];
    const makeNext = async ({ last, firstMissing: next }: ResolvedPath): Promise<boolean> => {
      if (!next || made.includes(next.path)) return false;
      await makeFolder(next, next === last ? mode : 0o755);
      this.#passed?.forget();
      return made.push(next.path) > 0;
    };
    while (await this.#at("write", path, "trusted", makeNext, named));
    return made;
  }

  #attributesFor({ found, location }: Entry, { mode, uid, gid, like }: WriteOptions): Attributes {
    return {
      mode: mode ?? (found ? found.mode & 0o7777 : 0o644),
      uid: (uid ?? found?.uid) || SELF.uid,
      gid: (gid ?? found?.gid) || SELF.gid,
      like: like?.location ?? (found && mode === undefined ? location : undefined),
    };
  }

  #infoOf(found: Stats): FileInfo {
    return {
      type: typeOf(found),
      mode: found.mode & 0o7777,
      uid: found.uid === SELF.uid ? 0 : found.uid,
      gid: found.gid === SELF.gid ? 0 : found.gid,
      size: found.size,
      mtimeMs: found.mtimeMs,
      ctimeMs: found.ctimeMs,
    };
  }

  /** Gives paths their SELinux labels. A new file gets its folder's label, and keeps that when it is renamed. */
  async #label(paths: readonly string[]): Promise<void> {
    if (this.machine.selinux && paths.length > 0)
      await runProgram(["restorecon", ...paths], { timeoutMs: TRANSFER_MS });
  }
}

function typeOf(found: Stats): FileInfo["type"] {
  if (found.isFile()) return "file";
  if (found.isSymbolicLink()) return "symlink";
  return found.isDirectory() ? "directory" : "other";
}
