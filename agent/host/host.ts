import type { Readable } from "node:stream";

export interface RunOptions {
  /** Standard input. Secrets go here, never in the argument vector. */
  readonly input?: string | Uint8Array | Readable;
  readonly env?: Readonly<Record<string, string>>;
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal;
  /** Gets each line of both output streams as it comes. */
  readonly onLine?: (line: string) => void;
}

export interface RunResult {
  /** 127 if the program does not exist. */
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

export interface StartedProgram {
  /** It leads a process group of its own. */
  readonly pid: number;
  readonly timeoutMs: number;
}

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

export interface WriteOptions {
  /** These default to the replaced file's, or for a new file to 0644 and root. */
  readonly mode?: number;
  readonly uid?: number;
  readonly gid?: number;
}

export type FileBody = string | Uint8Array | Readable;

export interface FileWriter {
  /** Atomic and synced. It makes missing folders and writes through a symbolic link. */
  write(path: string, body: FileBody, options?: WriteOptions): Promise<void>;
  /** Removes a file or link. A missing one is fine. */
  remove(path: string): Promise<void>;
  symlink(target: string, path: string): Promise<void>;
}

/** The agent's only way to its machine. Paths are absolute, and reads of a missing one give undefined or nothing. */
export interface Host extends FileWriter {
  /** Confined to a folder: paths lie under it, and programs cannot be run. */
  readonly confined: boolean;

  read(path: string): Promise<Buffer | undefined>;
  readText(path: string): Promise<string | undefined>;
  readStream(path: string): Readable;
  readLink(path: string): Promise<string | undefined>;
  /** Follows symbolic links. */
  stat(path: string): Promise<FileInfo | undefined>;
  /** `sha256:…` of a file, remembered until the file changes. */
  digest(path: string): Promise<string | undefined>;
  list(folder: string): Promise<string[]>;
  makeFolder(path: string, mode?: number): Promise<void>;
  /** Makes a folder that only the agent can enter, or closes one that exists. */
  makePrivateFolder(path: string): Promise<void>;
  /** Removes a folder and all in it, without crossing into another mount. */
  removeTree(path: string): Promise<void>;
  /** Removes a folder if it is empty. */
  removeEmptyFolder(path: string): Promise<void>;
  /** Adds to the end of a file, which is made with mode 0600. Unless `sync` is set, a power cut can lose it. */
  append(path: string, text: string, options: { readonly sync: boolean }): Promise<void>;
  /** The path that a write would land on, with every symbolic link followed. */
  realPath(path: string): Promise<string>;
  /** For /proc and /sys, where a file cannot be replaced. */
  writeInPlace(path: string, text: string): Promise<void>;

  /** Tells of each program that starts, until the returned function is called. */
  watchPrograms(listener: (program: StartedProgram) => void): () => void;
  which(program: string): Promise<string | undefined>;
  /** What `PATH --version` prints, remembered until the file changes. Empty if it fails. */
  versionText(path: string): Promise<string>;
  /** Resolves whatever the exit status is. It throws only on a time-out or an abort. */
  tryRun(argv: readonly string[], options?: RunOptions): Promise<RunResult>;
  /** Throws `command-failed`, with the end of the program's own output, unless it exits 0. */
  run(argv: readonly string[], options?: RunOptions): Promise<RunResult>;
}
