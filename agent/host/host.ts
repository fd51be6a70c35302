import { posix } from "node:path";
import type { Readable } from "node:stream";

/** How to run a program. */
export interface RunOptions {
  /** Standard input. Secrets go here, never in the argument vector. */
  readonly input?: string | Uint8Array | Readable;
  readonly env?: Readonly<Record<string, string>>;
  /** The default is the root folder. */
  readonly cwd?: string;
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal;
  /** Gets each line of both output streams as it comes. */
  readonly onLine?: (line: string) => void;
  /** Whether the result needs only the end of the output, for an error. */
  readonly tailOnly?: boolean;
  /** Whether the program only asks something, so that it does no harm if it outlives the agent. */
  readonly isQuery?: boolean;
}

/** How a program ended, and what it printed. */
export interface RunResult {
  /** The exit status, which is 127 if the program does not exist. */
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

/** A program that the host has just started. */
export interface StartedProgram {
  /** Its process id, which is also that of its process group. */
  readonly pid: number;
  readonly timeoutMs: number;
}

/** What is known of a file without reading it. */
export interface FileInfo {
  readonly type: "file" | "directory" | "symlink" | "other";
  readonly mode: number;
  readonly uid: number;
  readonly gid: number;
  readonly size: number;
  readonly mtimeMs: number;
  /** Unlike `mtimeMs`, it also moves when an old file is moved or copied into place. */
  readonly ctimeMs: number;
}

/** One file, which stays the same one whatever happens to its path. */
export interface HeldFile {
  readonly info: FileInfo;
  /** A path by which the agent and its programs can open it. */
  readonly location: string;
  /** Whether the agent made it, and a new file in its place would get the same ACL and extended attributes. */
  isPlain(): Promise<boolean>;
  read(): Promise<Buffer>;
  stream(): AsyncIterable<Buffer>;
  digest(): Promise<string | undefined>;
}

/** The attributes of a file that is written. */
export interface WriteOptions {
  /** The mode, owner and group default to the replaced file's, or for a new file to 0644 and root. */
  readonly mode?: number;
  readonly uid?: number;
  readonly gid?: number;
  /** The file whose ACL and extended attributes to copy. Unless a mode is given, the default is the replaced file. */
  readonly like?: HeldFile;
  /** The digest of a body that is a stream, where the caller knows it. */
  readonly digest?: string;
}

/** A function from a file's present content to its new one. It may be called more than once. */
export type Edit = (present: Buffer | undefined) => Buffer;

/** The content of a file to write. */
export type FileBody = string | Uint8Array | Readable;

/** The ways to change one file or link. */
export interface FileWriter {
  /** Writes a file atomically and syncs it. It makes missing folders, and writes through a symbolic link of root's. */
  write(path: string, body: FileBody, options?: WriteOptions): Promise<void>;
  /**
   * Writes a file that has other writers, and starts again if the file changes meanwhile. `block` is the marker of the
   * only lines that the edit changes.
   */
  edit(path: string, edit: Edit, block?: string): Promise<void>;
  /** Removes a file or link. A missing one is fine. */
  remove(path: string): Promise<void>;
  /** Makes a symbolic link, which is root's unless `uid` is given. */
  symlink(destination: string, path: string, uid?: number): Promise<void>;
}

/**
 * The part of a host that cannot write or remove a file. It is all that observing, guards, facts and inspection get.
 * Paths are absolute, and a read of a missing one gives undefined or nothing. A path is refused if it has a link that
 * an unprivileged user could have made, or if its file system does not answer.
 */
export interface ReadHost {
  /** Whether the host is confined to a folder: paths then lie under it, and programs cannot be run. */
  readonly confined: boolean;
  /** The same object for a host and all its views, by which to remember things about the machine. */
  readonly machine: object;

  /** Gives a view for one brief piece of work, which looks only once at each folder that nobody but root can change. */
  view(): this;
  /**
   * Asks something costly. A view gives the same answer again until it has written or run anything but a query, so
   * this is not for work that waits for the answer to change.
   */
  once<Answer>(question: string, ask: () => Promise<Answer>): Promise<Answer>;

  read(path: string): Promise<Buffer | undefined>;
  readText(path: string): Promise<string | undefined>;
  readStream(path: string): Readable;
  readLink(path: string): Promise<string | undefined>;
  /** Holds what is at a path, a symbolic link included, for as long as `use` takes. */
  hold<Result>(path: string, use: (file: HeldFile | undefined) => Promise<Result>): Promise<Result>;
  /** Describes what a path leads to, after symbolic links. */
  stat(path: string): Promise<FileInfo | undefined>;
  /** Gives `stat` and `digest` of one and the same file. */
  describe(path: string): Promise<(FileInfo & { readonly digest?: string }) | undefined>;
  /** Gives a file's `sha256:…`, which is remembered until the file changes. */
  digest(path: string): Promise<string | undefined>;
  list(folder: string): Promise<string[]>;
  /** Gives the path that a write would land on, with every symbolic link followed. */
  realPath(path: string): Promise<string>;
  /** Gives the room on the file system that has the path, or that would have it once it is made. */
  freeBytes(path: string): Promise<bigint>;

  which(program: string): Promise<string | undefined>;
  /** Gives what `PATH --version` prints, or nothing if that fails. It is remembered until the file changes. */
  versionText(path: string): Promise<string>;
  /** Runs a program, whatever its exit status is. It throws only on a time-out or an abort. */
  tryRun(argv: readonly string[], options?: RunOptions): Promise<RunResult>;
  /** Runs a program. It throws `command-failed`, with the end of the program's output, unless the status is 0. */
  run(argv: readonly string[], options?: RunOptions): Promise<RunResult>;
  /** Lends a text as a private file in /run, for a program that cannot read it from a pipe. The host picks the path. */
  withInputFile<Result>(text: string, use: (path: string) => Promise<Result>): Promise<Result>;
}

/** The agent's only way to its machine. */
export interface Host extends ReadHost, FileWriter {
  makeFolder(path: string, mode?: number): Promise<void>;
  /** Makes a folder that only the agent can enter, or closes one that exists. */
  makePrivateFolder(path: string): Promise<void>;
  /** Removes a folder and all in it, without crossing into another mount. */
  removeTree(path: string): Promise<void>;
  /** Removes a folder if it is empty. */
  removeEmptyFolder(path: string): Promise<void>;
  /** Adds to the end of a file, which is made with mode 0600. Unless `sync` is set, a power cut can lose the text. */
  append(path: string, text: string, options: { readonly sync: boolean }): Promise<void>;
  /** Writes to a file of /proc or /sys, which cannot be replaced. */
  writeInPlace(path: string, text: string): Promise<void>;
  /** Tells the listener of each program that starts and is no query, until the returned function is called. */
  watchPrograms(listener: (program: StartedProgram) => void): () => void;
}

/** The context of work that only looks at the machine. */
export interface ReadContext {
  readonly host: ReadHost;
  readonly signal: AbortSignal;
}

/** Lists the paths that a pattern stands for, sorted. A `*` or `?` stays within one name. */
export async function expandGlob(host: ReadHost, pattern: string): Promise<string[]> {
  if (!pattern.includes("*")) return [pattern];
  const escaped = posix.basename(pattern).replace(/[.+^$(){}|\\]/g, "\\$&");
  const name = new RegExp(`^${escaped.replaceAll("?", ".").replaceAll("*", ".*")}$`);
  const folders = await expandGlob(host, posix.dirname(pattern));
  const listings = folders.map(async (folder) =>
    (await host.list(folder)).filter((entry) => name.test(entry)).map((entry) => posix.join(folder, entry)),
  );
  return (await Promise.all(listings)).flat().sort();
}

/** The context of work that changes the machine. */
export interface WriteContext extends ReadContext {
  readonly host: Host;
}
