import { KkError, type ProblemInit } from "../../../shared/errors.ts";
import type { PackageChange } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Package } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Patch } from "../../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { poll } from "../../../shared/poll.ts";
import type { Host, ReadContext, ReadHost, RunOptions, RunResult } from "../../host/host.ts";
import { commandFailed } from "../../host/programs.ts";
import { describeProcess, openFiles, processIds } from "../../system/processes.ts";
import type { ActContext } from "../resource.ts";

export const DEFAULT_LOCK_WAIT_SECONDS = 300;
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
const UNAVAILABLE =
  /Unable to locate package|has no installation candidate|Version '.*' for '.*' was not found|Unable to find a match|No match for argument|^No package .* available/m;
const CONFLICT =
  /remove is disabled|unmet dependencies|held broken packages|conflicts with|conflicting requests|--allowerasing/;
const KERNEL_MODULES = /^kernel(-[\w-]+)?-modules-extra-\d/;
const NOT_FOR_THIS_KERNEL =
  "The repositories do not have it for the running kernel. Run `dnf upgrade 'kernel*'` and reboot, or add one that keeps older packages.";

/** A package that the node has. */
export interface Installed {
  /** The package that is there, which for a virtual name is the one that provides it. */
  readonly name: string;
  readonly version: string;
  /** Whether it is what was asked for, in the version asked for. */
  readonly satisfies: boolean;
}

/** What it takes to run a package tool. */
export interface ToolContext extends ReadContext, Pick<ActContext, "log"> {
  readonly lockWaitMs: number;
}

/** What a package manager needs to make a change. */
export interface PackageContext extends ToolContext {
  readonly host: Host;
  /** The folder of a repository to install from, in place of the node's own. */
  readonly repository?: string;
  /** Packages that may be removed to make way. */
  readonly replaces?: readonly string[];
}

/** The interface of apt, dnf and yum. */
export interface PackageManager {
  /** Finds installed packages, by the name that was asked for. Those that are not there are left out. */
  query(wanted: readonly Package[], context: ReadContext): Promise<Record<string, Installed>>;
  install(wanted: readonly Package[], context: PackageContext): Promise<void>;
  /** Removes packages. It fails, and removes nothing, if another package needs one of them. */
  remove(names: readonly string[], context: PackageContext): Promise<void>;
  /** The way to read and restore holds, which is absent where an installation cannot lift one. */
  readonly holds?: {
    list(context: ReadContext): Promise<string[]>;
    restore(names: readonly string[], context: PackageContext): Promise<void>;
  };
}

/** The way to find and install updates with apt, dnf or yum. */
export interface Updater {
  /** Fetches the package lists. It throws unless every repository answers, as one that is down hides its updates. */
  refresh(context: ToolContext): Promise<void>;
  /** Says what `upgrade` would do, by the lists that the node has. */
  pending(spec: Patch, context: ToolContext): Promise<PackageChange[]>;
  upgrade(spec: Patch, context: PackageContext): Promise<void>;
  /** Finds the lists that say which updates are for security. Without any, those cannot be told from the others. */
  securityLists(host: ReadHost): Promise<string[]>;
  /** Names the packages that have a security update, held or not. It uses no network. */
  vulnerable(context: ToolContext): Promise<string[]>;
  /** Patterns of paths that change when the lists are refreshed, and of those that change with any package. */
  readonly marks: { readonly refreshed: readonly string[]; readonly installed: readonly string[] };
}

/** How to run a package tool. */
export interface ToolOptions {
  readonly env?: Readonly<Record<string, string>>;
  /** Whether the work can stop at any point. A transaction that is cut short leaves packages broken. */
  readonly interruptible?: boolean;
}

/** What a tool says of a lock that another process has. */
export interface Lock {
  readonly pid?: number;
  readonly path?: string;
}

/** Joins a program's two output streams. */
export function outputOf({ stdout, stderr }: RunResult): string {
  return `${stdout}\n${stderr}`;
}

/** Finds in a tool's output that its lock was taken. */
export function lockIn(output: string): Lock | undefined {
  const match = LOCKED.map((pattern) => pattern.exec(output)).find((found) => found !== null);
  if (!match) return undefined;
  return { pid: Number(HOLDER.exec(output)?.[1]) || undefined, path: match.groups?.path };
}

/** Runs a package tool, and again for as long as it finds its lock taken. The lock itself is never touched. */
export async function runTool(
  argv: readonly string[],
  { host, signal, log, lockWaitMs }: ToolContext,
  { env, interruptible }: ToolOptions = {},
): Promise<RunResult> {
  const logged = new Set<string>();
  const logOnce = (line: string): void => {
    if (!logged.has(line)) log(line);
    logged.add(line);
  };
  let holder = "";
  for await (const { isLast } of poll({ intervalMs: LOCK_POLL_MS, timeoutMs: lockWaitMs, signal })) {
    signal.throwIfAborted();
    const result = await runUnlessWaiting(host, argv, {
      env,
      onLine: logOnce,
      signal: interruptible ? signal : undefined,
    });
    const lock = result.exitCode === 0 ? undefined : lockIn(outputOf(result));
    if (!lock) return result;
    holder = await holderOf(host, lock);
    if (!isLast) logOnce(`waiting up to ${lockWaitMs / 1000} s for ${holder}, which holds the package manager's lock`);
  }
  throw new KkError({
    code: "package-locked",
    message: `${holder} still holds the package manager's lock after ${lockWaitMs / 1000} s`,
    remedy: "Let that process finish, or stop it, then apply again. Do not remove the lock file.",
  });
}

/** A tool that starts to wait for a lock is ended, and counts as one that failed with those words. */
async function runUnlessWaiting(host: ReadHost, argv: readonly string[], options: RunOptions): Promise<RunResult> {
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

async function holderOf(host: ReadHost, { pid, path }: Lock): Promise<string> {
  if (pid !== undefined) return describeProcess(host, pid);
  for (const candidate of path === undefined ? [] : await processIds(host)) {
    if ((await openFiles(host, candidate)).some((file) => file === path)) return describeProcess(host, candidate);
  }
  return "another process";
}

/** Gives the code and remedy for a failure, or undefined if it has nothing to do with what the repositories offer. */
export function diagnose(output: string): Omit<ProblemInit, "message"> | undefined {
  if (UNAVAILABLE.test(output)) {
    return {
      code: "package-unavailable",
      remedy: "Check the name and version, and that the node can reach a repository that has the package.",
    };
  }
  if (!CONFLICT.test(output)) return undefined;
  return {
    code: "package-conflict",
    remedy: "kkctl removes nothing to make room. Remove or release the other package yourself, or change the plan.",
  };
}

/**
 * The error for a failed installation. It quotes `refresh` too, as a repository that is down looks like a missing
 * package.
 */
export function installFailed(tool: string, names: readonly string[], result: RunResult, refresh?: RunResult): KkError {
  const refreshErrors = refresh?.stderr.match(/^[EW]: .*/gm) ?? [];
  const stderr = [...refreshErrors, result.stderr].join("\n");
  const failure = commandFailed([tool, "install", ...names], `exited with ${result.exitCode}`, { ...result, stderr });
  const diagnosis = diagnose(outputOf(result));
  if (!diagnosis) return failure;
  const forKernel = diagnosis.code === "package-unavailable" && names.every((name) => KERNEL_MODULES.test(name));
  return new KkError({ ...diagnosis, ...(forKernel && { remedy: NOT_FOR_THIS_KERNEL }), message: failure.message });
}

/** The error for a failed removal. */
export function removalFailed(tool: string, names: readonly string[], result: RunResult): KkError {
  return new KkError({
    code: "package-conflict",
    message: `${tool} did not remove ${names.join(", ")}:\n${result.stderr.trim()}`,
    remedy: "Remove the packages that depend on them first, or leave out --purge.",
  });
}

/** The error for a refresh of the lists that failed. */
export function refreshFailed(argv: readonly string[], result: RunResult): KkError {
  return new KkError({
    code: "package-unavailable",
    message: commandFailed(argv, "could not fetch every package list", { ...result, stdout: "" }).message,
    remedy: "Mend that repository, or take it out of the node's sources, then patch again.",
    ...fullDiskIn(result),
  });
}

/** The error for an upgrade that failed, or that cannot be worked out. */
export function upgradeFailed(tool: string, result: RunResult): KkError {
  return new KkError({
    code: diagnose(outputOf(result))?.code ?? "command-failed",
    message: commandFailed([tool, "upgrade"], `exited with ${result.exitCode}`, result).message,
    remedy: `Mend what ${tool} reports, then patch again.`,
    ...fullDiskIn(result),
  });
}

function fullDiskIn(result: RunResult): Omit<ProblemInit, "message"> | undefined {
  const isFull = /No space left on device|enough free space/.test(outputOf(result));
  return isFull ? { code: "disk-full", remedy: "Make room on the node, then patch again." } : undefined;
}
