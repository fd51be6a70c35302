import { posix } from "node:path";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { holds, reportedAt } from "../../../shared/containerd/expected.ts";
import { CONFIG_FILE, CONTAINERD_SOCKET, CRI, CRI_RUNTIME, PROXY_DROP_IN } from "../../../shared/containerd/names.ts";
import { type Setting, type Table, withSetting } from "../../../shared/containerd/tables.ts";
import { formatToml, SECRET_KEY } from "../../../shared/containerd/toml.ts";
import { KkError } from "../../../shared/errors.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { environmentOf, readUnit, runningFlags, type Unit } from "../../system/containerd.ts";
import { criSettings } from "../../system/cri/client.ts";
import { type ConfigFiles, importPatterns } from "./config-files.ts";

/** What the ledger keeps once containerd has started on the plan's settings. */
interface Confirmed {
  /** A digest of the settings. */
  readonly settings: string;
  readonly startedMs: number;
  /** When one of its files last changed. */
  readonly changedMs: number;
}

/** Tables whose keys are the operator's own, so that one which containerd does not report is one that it lacks. */
const OPEN_TABLES = ["runtimes", "options", "configs"];

/**
 * Says why the running containerd lacks the plan's settings though its files have them. A setting that it does not
 * report counts as loaded if it started after the files last changed, or if the process or the files are the same as
 * when that was last confirmed.
 */
export async function whyStale(
  files: ConfigFiles,
  expected: readonly Setting[],
  memo: unknown,
  context: ReadContext,
): Promise<string | undefined> {
  const { wrong, reportsAll } = await askRunning(files, expected, context);
  if (wrong.length > 0) return `does not run as planned: ${wrong.join("; ")}`;
  if (reportsAll) return undefined;
  const { newest, now } = await timesOf(files, expected, context);
  const then = memo as Confirmed | undefined;
  const same =
    then?.settings === now.settings && (then.startedMs === now.startedMs || then.changedMs === now.changedMs);
  return same || now.changedMs < now.startedMs ? undefined : `started before ${newest} last changed`;
}

/** Throws unless a containerd that has just started has these settings. The result is for later calls of `whyStale`. */
export async function confirmRunning(
  files: ConfigFiles,
  expected: readonly Setting[],
  context: ReadContext,
): Promise<Confirmed> {
  const { wrong } = await askRunning(files, expected, context);
  if (wrong.length === 0) return (await timesOf(files, expected, context)).now;
  throw new KkError({
    code: "not-verified",
    message: `containerd was restarted, and still does not run as planned: ${wrong.join("; ")}`,
    remedy: "Remove the flag or variable that overrides it from the files that `systemctl cat containerd` shows.",
  });
}

async function askRunning(
  { main }: ConfigFiles,
  expected: readonly Setting[],
  context: ReadContext,
): Promise<{ wrong: string[]; reportsAll: boolean }> {
  const { host } = context;
  const [running, unit] = await Promise.all([criSettings(context), readUnit(host)]);
  const [variables, flags] = await Promise.all([wrongVariables(host, unit), runningFlags(host, unit)]);
  const read = flags && (flags.config ?? CONFIG_FILE);
  const otherFile = read && read !== main.path ? [`it read ${read}, not ${main.path}`] : [];
  const answers = expected.filter(({ value }) => value !== undefined).map((setting) => answerFor(setting, running));
  const wrong = answers.flatMap((answer) => (answer && !holds(answer.found, answer.value) ? [describe(answer)] : []));
  return { wrong: [...otherFile, ...wrong, ...variables], reportsAll: !answers.includes(undefined) };
}

type Answer = Setting & { readonly found: unknown };

/** Finds a setting in the running process's report. It gives undefined for one that is not reported. */
function answerFor({ path, value }: Setting, running: Table): Answer | undefined {
  const [top, plugin, ...keys] = path;
  if (top === "root") return { path, value: posix.resolve(String(value)), found: running.containerdRootDir };
  if (top !== "plugins" || (plugin !== CRI && plugin !== CRI_RUNTIME)) return undefined;
  const found = reportedAt(running, keys);
  // From 2.1, containerd moves the one folder of plugins to a list as it starts.
  if (keys.at(-1) === "bin_dir" && !found) return undefined;
  const missing = keys.findIndex((_, index) => reportedAt(running, keys.slice(0, index + 1)) === undefined);
  return missing < 0 || OPEN_TABLES.includes(keys[missing - 1] ?? "") ? { path: keys, value, found } : undefined;
}

function describe({ path, value, found }: Answer): string {
  if (path.some((key) => SECRET_KEY.test(key) || key === "headers")) return `${path.join(".")} differs`;
  const shown = (item: unknown): string =>
    JSON.stringify(item ?? undefined, (_, part) => (typeof part === "bigint" ? Number(part) : part)) ?? "unset";
  return `${path.join(".")} is ${shown(found)}, not ${shown(value)}`;
}

/** A drop-in with a later name than kkctl's can set another proxy. The values may hold a login, and are not shown. */
async function wrongVariables(host: ReadHost, unit: Unit): Promise<string[]> {
  const dropIn = await host.readText(PROXY_DROP_IN);
  if (dropIn === undefined) return [];
  const file = /^EnvironmentFile=(.+)$/m.exec(dropIn)?.[1];
  const planned = file
    ? ((await host.readText(file)) ?? "").matchAll(/^(\w+)="(.*)"$/gm)
    : dropIn.replaceAll("%%", "%").matchAll(/^Environment="(\w+)=(.*)"$/gm);
  const environment = await environmentOf(host, unit);
  return [...planned]
    .filter(([, name = "", value = ""]) => environment[name] !== value.replace(/\\(.)/g, "$1"))
    .map(([, name]) => `${name} differs`);
}

async function timesOf(
  { main, imports }: ConfigFiles,
  expected: readonly Setting[],
  { host }: ReadContext,
): Promise<{ newest: string; now: Confirmed }> {
  const files = [main, ...imports];
  // A drop-in that has gone shows in its folder.
  const folders = files
    .flatMap(importPatterns)
    .filter((pattern) => pattern.includes("*"))
    .map((pattern) => posix.dirname(pattern));
  const paths = [...files.map(({ path }) => path), ...folders];
  const times = await Promise.all(paths.map(async (path) => (await host.stat(path))?.ctimeMs ?? 0));
  const changedMs = Math.max(...times);
  const settings = digestOf(Buffer.from(formatToml(expected.reduce(withSetting, {}))));
  const startedMs = (await host.stat(CONTAINERD_SOCKET))?.mtimeMs ?? 0;
  return { newest: paths[times.indexOf(changedMs)] ?? main.path, now: { settings, startedMs, changedMs } };
}
