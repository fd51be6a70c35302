import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:fs";
import { access } from "node:fs/promises";
import { constants as osConstants } from "node:os";
import { join, resolve } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { KkError, messageOf } from "../../shared/errors.ts";
import { HungMount } from "./file-calls.ts";
import { explainFileError } from "./file-errors.ts";
import type { RunOptions, RunResult, StartedProgram } from "./host.ts";
import { isKernelPath, kernelEntry, PassedFolders, ResolvedPath } from "./paths.ts";

const SYSTEM_PATH = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];
/** The unit's tuning of the agent's own process, which no program may inherit. */
const AGENT_ONLY = { UV_THREADPOOL_SIZE: undefined, MALLOC_ARENA_MAX: undefined };
const DEFAULT_TIMEOUT_MS = 30 * 60_000;
/** The status that a shell gives a program which is there and cannot be started. */
const CANNOT_RUN = 126;
const KILL_GRACE_MS = 5000;
// A daemon that the program started may hold its output open for ever.
const OUTPUT_GRACE_MS = 2000;
const MOST_OUTPUT_CHARACTERS = 32 * 1024 * 1024;
const TAIL_CHARACTERS = 64 * 1024;
/** This is longer than any secret that a plan can hold, so that one is not halved and so missed by redaction. */
export const MOST_LINE_CHARACTERS = 512 * 1024;
const ERROR_LINES = 20;
const ERROR_CHARACTERS = 3000;

function searchPath(): string[] {
  const inherited = (process.env.PATH ?? "").split(":").filter((folder) => folder.startsWith("/"));
  return [...new Set([...inherited, ...SYSTEM_PATH])];
}

/** Finds a program as a shell would. A folder on a hung mount is an error only if no later one has the program. */
export async function findProgram(
  program: string,
  folders: string[] = searchPath(),
  passed = new PassedFolders(),
): Promise<string | undefined> {
  let hung: unknown;
  for (const candidate of program.includes("/") ? [program] : folders.map((folder) => join(folder, program))) {
    try {
      if (await isExecutable(resolve("/", candidate), passed)) return candidate;
    } catch (caught) {
      if (caught instanceof HungMount) hung ??= explainFileError("read", candidate, caught);
    }
  }
  if (hung) throw hung;
  return undefined;
}

/** Starting a program blocks the event loop until the kernel has found its file, so this look must come first. */
async function isExecutable(path: string, passed: PassedFolders): Promise<boolean> {
  const resolved = isKernelPath(path) ? undefined : await ResolvedPath.open("", path, "any", passed);
  try {
    const { found, location, calls } = resolved?.last ?? (await kernelEntry(path, "any"));
    if (!found?.isFile()) return false;
    await calls.run(() => access(location, constants.X_OK));
    return true;
  } finally {
    await resolved?.close();
  }
}

/** A program that has been started, with its output still to be read. */
export interface Child {
  readonly pid: number | undefined;
  readonly stdout: Readable;
  readonly stderr: Readable;
  /** Resolves when the program itself has ended. */
  readonly exited: Promise<void>;
  /** Resolves when its output has been closed too. `failure` says why it could not start. */
  readonly closed: Promise<{ readonly exitCode: number; readonly failure?: string }>;
}

/** Starts a program in a process group of its own, or gives undefined if there is none of that name. */
export async function startProgram(
  [program = "", ...args]: readonly string[],
  { input, env, cwd = "/", signal }: Pick<RunOptions, "input" | "env" | "cwd" | "signal">,
  passed?: PassedFolders,
): Promise<Child | undefined> {
  const file = await findProgram(
    program.includes("/") ? resolve(cwd, program) : program,
    env?.PATH?.split(":"),
    passed,
  );
  if (!file) return undefined;
  signal?.throwIfAborted();

  const variables = { HOME: process.env.HOME ?? "/root", PATH: searchPath().join(":"), LC_ALL: "C" };
  const options = {
    argv0: program,
    cwd,
    env: { ...process.env, ...variables, ...AGENT_ONLY, ...env },
    detached: true, // its own process group, so that a time-out ends its children too
  };
  try {
    const child = spawn(file, args, { ...options, stdio: [input === undefined ? "ignore" : "pipe", "pipe", "pipe"] });
    const { pid, stdin, stdout, stderr } = child;
    if (pid === undefined || !stdout || !stderr) throw (await once(child, "error"))[0];
    // A program may end without reading its input, and its exit status says whether that is a failure.
    if (stdin && input !== undefined) pipeline(input instanceof Readable ? input : [input], stdin).catch(() => {});
    return {
      pid,
      stdout,
      stderr,
      exited: new Promise((resolve) => child.once("exit", () => resolve())),
      closed: new Promise((resolve) =>
        child.once("close", (status, killedBy) =>
          resolve({ exitCode: killedBy ? 128 + osConstants.signals[killedBy] : (status ?? CANNOT_RUN) }),
        ),
      ),
    };
  } catch (caught) {
    const closed = Promise.resolve({ exitCode: CANNOT_RUN, failure: messageOf(caught) });
    return { pid: undefined, stdout: Readable.from([]), stderr: Readable.from([]), exited: Promise.resolve(), closed };
  }
}

/** How a program ended, and whether that was because its time was up. */
export type Ending = Awaited<Child["closed"]> & { readonly timedOut: boolean };

/** Waits for a program whose output is being read. A time-out or an abort ends its whole process group. */
export async function superviseProgram(child: Child, timeoutMs: number, signal?: AbortSignal): Promise<Ending> {
  const timers: NodeJS.Timeout[] = [];
  let timedOut = false;
  const stop = (): void => {
    signalGroup(child.pid, "SIGTERM");
    timers.push(setTimeout(() => signalGroup(child.pid, "SIGKILL"), KILL_GRACE_MS));
  };
  const deadline = setTimeout(() => {
    timedOut = true;
    stop();
  }, timeoutMs);
  signal?.addEventListener("abort", stop, { once: true });
  void child.exited.then(() => {
    clearTimeout(deadline);
    // setImmediate lets output that is already in the pipes be read first, however late the timer fires.
    timers.push(setTimeout(() => setImmediate(abandonOutput, child), OUTPUT_GRACE_MS));
  });
  const result = await child.closed;
  for (const timer of [deadline, ...timers]) clearTimeout(timer);
  signal?.removeEventListener("abort", stop);
  if (timedOut || signal?.aborted) signalGroup(child.pid, "SIGKILL");
  return { ...result, timedOut };
}

/** Runs a program in a process group of its own, with bounds on its time and on the output that is kept. */
export async function runProgram(
  argv: readonly string[],
  options: RunOptions = {},
  { onStart, passed }: { readonly onStart?: (program: StartedProgram) => void; readonly passed?: PassedFolders } = {},
): Promise<RunResult> {
  const { signal, timeoutMs = DEFAULT_TIMEOUT_MS } = options;
  const child = await startProgram(argv, options, passed);
  if (!child) return { exitCode: 127, stdout: "", stderr: `${argv[0] ?? ""}: no such program` };
  if (child.pid !== undefined) onStart?.({ pid: child.pid, timeoutMs });
  const output = { stdout: "", stderr: "" };
  const kept = options.tailOnly ? TAIL_CHARACTERS : MOST_OUTPUT_CHARACTERS;
  const lastLines: (() => void)[] = [];
  for (const name of ["stdout", "stderr"] as const) {
    const lines = options.onLine && lineSplitter(options.onLine);
    if (lines) lastLines.push(lines.end);
    child[name].setEncoding("utf8").on("data", (text: string) => {
      output[name] += text;
      if (output[name].length > 2 * kept) output[name] = output[name].slice(-kept);
      lines?.write(text);
    });
  }
  const { exitCode, failure, timedOut } = await superviseProgram(child, timeoutMs, signal);
  for (const tell of lastLines) tell();

  signal?.throwIfAborted();
  if (timedOut) throw commandFailed(argv, `did not finish within ${timeoutMs / 1000} s`, output);
  return failure === undefined ? { exitCode, ...output } : { exitCode, stdout: "", stderr: failure };
}

/** Splits output into lines. Unlike readline, it drops the rest of a line that is too long. */
export function lineSplitter(
  onLine: (line: string) => void,
  lineEnd: RegExp = /\r\n?|\n/,
): { write(text: string): void; end(): void } {
  let line = "";
  return {
    write(text: string): void {
      for (const [index, piece] of text.split(lineEnd).entries()) {
        if (index > 0) onLine(line);
        if (index > 0) line = "";
        line += piece.slice(0, MOST_LINE_CHARACTERS - line.length);
      }
    },
    end: (): void => (line === "" ? undefined : onLine(line)),
  };
}

/**
 * Hands a program's pipes to `cat`, which reads on even without the agent. A daemon would die of its next write to a
 * closed one.
 */
export function abandonOutput({ stdout, stderr }: Child): void {
  for (const output of [stdout, stderr]) {
    if (!output.destroyed && !output.readableEnded) {
      spawn("cat", { cwd: "/", env: { PATH: "/usr/bin:/bin" }, stdio: [output, "ignore", "ignore"], detached: true })
        .on("error", () => {})
        .unref();
    }
    output.destroy();
  }
}

/** The error for a program that failed, with the end of what it printed. */
export function commandFailed(argv: readonly string[], how: string, output: Omit<RunResult, "exitCode">): KkError {
  const said = [output.stdout, output.stderr].map(endOf).filter((text) => text !== "");
  return new KkError({
    code: "command-failed",
    message: [`\`${argv.join(" ")}\` ${how}${said.length > 0 ? ":" : ""}`, ...said].join("\n"),
    remedy: "Mend what the program reports, then apply again.",
  });
}

// The cut falls between words, so that a secret is not halved and so missed by redaction.
function endOf(text: string): string {
  const lines = text.trim().split("\n").slice(-ERROR_LINES).join("\n");
  return lines.length > ERROR_CHARACTERS ? lines.slice(-ERROR_CHARACTERS).replace(/^\S*/, "…") : lines;
}

/** Sends a signal to a process group, if that still exists. */
export function signalGroup(pid: number | undefined, signal: NodeJS.Signals): void {
  try {
    if (pid !== undefined) process.kill(-pid, signal);
  } catch {
    // The group has ended already.
  }
}
