import { setTimeout as sleep } from "node:timers/promises";
import { KkError } from "../../../shared/errors.ts";
import type { Host, RunOptions, RunResult } from "../../host/host.ts";
import { describeProcess, openFiles, processIds } from "../../host/processes.ts";
import type { PackageContext } from "./manager.ts";

const LOCK_POLL_MS = 1000;

/** How apt, dpkg, dnf, yum, rpm and dnf5 each say that another process has their lock. */
const LOCKED = [
  /^E: Could not get lock (?<path>\/\S*[^\s.])/m,
  /^dpkg: error: .*lock(ed)? .*by another process/m,
  /already locked by \d+|Waiting for process with pid \d+/,
  /^Existing lock .*another copy is running/m,
  /can't create transaction lock on (?<path>\/\S+) \(Resource temporarily unavailable\)/,
  /Failed to obtain rpm transaction lock/,
  /^Waiting for a lock on the system repository/m,
];
const HOLDER =
  /(?:held by process|another process with pid|locked by|process with pid|running as pid|Process ID:|accessing it:)\s(\d+)/;
/** dnf5's last words before it waits without end, whatever exit_on_lock says. It has changed nothing by then. */
const WAITS_FOR_EVER = /"--skip-file-locks" option to bypass the lock/;

export interface ToolOptions {
  readonly env?: Readonly<Record<string, string>>;
  /** Only for work that can stop at any point. A transaction that is cut short leaves packages broken. */
  readonly interruptible?: boolean;
}

export interface Lock {
  readonly pid?: number;
  readonly path?: string;
}

export function outputOf({ stdout, stderr }: RunResult): string {
  return `${stdout}\n${stderr}`;
}

export function lockIn(output: string): Lock | undefined {
  const match = LOCKED.map((pattern) => pattern.exec(output)).find((found) => found !== null);
  if (!match) return undefined;
  return { pid: Number(HOLDER.exec(output)?.[1]) || undefined, path: match.groups?.path };
}

/** Runs a package tool, and again for as long as it finds its lock taken. The lock itself is never touched. */
export async function runTool(
  argv: readonly string[],
  { host, signal, log, lockWaitMs }: PackageContext,
  { env, interruptible }: ToolOptions = {},
): Promise<RunResult> {
  const deadline = performance.now() + lockWaitMs;
  const logged = new Set<string>();
  const logOnce = (line: string): void => {
    if (!logged.has(line)) log(line);
    logged.add(line);
  };
  for (;;) {
    signal.throwIfAborted();
    const result = await runUnlessWaiting(host, argv, {
      env,
      onLine: logOnce,
      signal: interruptible ? signal : undefined,
    });
    const lock = result.exitCode === 0 ? undefined : lockIn(outputOf(result));
    if (!lock) return result;
    const holder = await holderOf(host, lock);
    if (performance.now() >= deadline) {
      throw new KkError({
        code: "package-locked",
        message: `${holder} still holds the package manager's lock after ${lockWaitMs / 1000} s`,
        remedy: "Let that process finish, or stop it, then apply again. Do not remove the lock file.",
      });
    }
    logOnce(`waiting up to ${lockWaitMs / 1000} s for ${holder}, which holds the package manager's lock`);
    await sleep(LOCK_POLL_MS, undefined, { signal });
  }
}

/** A tool that starts to wait for a lock is ended, and counts as one that failed with those words. */
async function runUnlessWaiting(host: Host, argv: readonly string[], options: RunOptions): Promise<RunResult> {
  const waiting = new AbortController();
  const lines: string[] = [];
  const onLine = (line: string): void => {
    lines.push(line);
    options.onLine?.(line);
    if (WAITS_FOR_EVER.test(line)) waiting.abort();
  };
  const signal = options.signal ? AbortSignal.any([options.signal, waiting.signal]) : waiting.signal;
  return host.tryRun(argv, { ...options, onLine, signal }).catch((caught: unknown) => {
    if (caught !== waiting.signal.reason) throw caught;
    return { exitCode: 1, stdout: "", stderr: lines.join("\n") };
  });
}

async function holderOf(host: Host, { pid, path }: Lock): Promise<string> {
  if (pid !== undefined) return describeProcess(host, pid);
  for (const candidate of path === undefined ? [] : await processIds(host)) {
    if ((await openFiles(host, candidate)).some((file) => file === path)) return describeProcess(host, candidate);
  }
  return "another process";
}
