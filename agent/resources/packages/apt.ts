import type { Package } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { ReadContext, ReadHost, RunResult } from "../../host/host.ts";
import { commandFailed } from "../../host/programs.ts";
import {
  diagnose,
  type Installed,
  installFailed,
  outputOf,
  type PackageContext,
  type PackageManager,
  removalFailed,
  runTool,
} from "./manager.ts";

const KEEP_CONFIG_FILES = ["--force-confdef", "--force-confold"];
/** The flags of every change that apt-get makes. */
export const APT_FLAGS = [
  ...["--yes", "--quiet", "--no-remove", "--no-install-recommends"],
  // Without this, a name that does not exist is tried as a regular expression.
  ...["-o", "APT::Cmd::Pattern-Only=true"],
  // The wait for a lock is ours, so that it can be cancelled and the holder named.
  ...["-o", "DPkg::Lock::Timeout=0"],
  ...["-o", "Dpkg::Use-Pty=0"],
  ...KEEP_CONFIG_FILES.flatMap((flag) => ["-o", `Dpkg::Options::=${flag}`]),
];
// The last flag covers the packages that are named. Other held ones still stay as they are.
const INSTALL = ["apt-get", "install", ...APT_FLAGS, "--allow-change-held-packages"];
const DPKG = "/var/lib/dpkg";
const USABLE_STATES = ["installed", "triggers-pending", "triggers-awaited"];

/** The environment in which apt and dpkg ask no questions. */
export const env = {
  DEBIAN_FRONTEND: "noninteractive",
  APT_LISTCHANGES_FRONTEND: "none",
  UCF_FORCE_CONFFOLD: "1",
  // needrestart would restart services that the plan does not name, and perhaps the agent.
  NEEDRESTART_SUSPEND: "1",
};

/** The package manager of Debian and Ubuntu. */
export const apt: PackageManager = {
  async query(wanted: readonly Package[], { host }: ReadContext): Promise<Record<string, Installed>> {
    const entries = await readDpkgStatus(host);
    return Object.fromEntries(
      wanted.flatMap((one) => {
        const found = findInstalled(one, entries);
        return found ? [[one.name, found]] : [];
      }),
    );
  },

  async install(wanted: readonly Package[], context: PackageContext): Promise<void> {
    const names = wanted.map(({ name, version }) => (version ? `${name}=${version}` : name));
    const pinned = wanted.some(({ version }) => version !== "");
    const sources = context.repository ? await useOnly(context.repository, context) : [];
    const argv = [...INSTALL, ...sources, ...(pinned ? ["--allow-downgrades"] : []), "--", ...names];
    let result = await runApt(argv, context);
    let refresh: RunResult | undefined;
    if (result.exitCode !== 0 && !context.repository && mayBeStale(outputOf(result))) {
      context.log("refreshing the package lists");
      // One broken repository fails this, though another may have the package.
      refresh = await runTool(["apt-get", "update", "--quiet"], context, { env, interruptible: true });
      result = await runApt(argv, context);
    }
    if (result.exitCode !== 0 && (await removesOnlyReplaced(argv, context)))
      result = await runApt(mayRemove(argv), context);
    if (result.exitCode !== 0) throw installFailed("apt-get", names, result, refresh);
  },

  async remove(names: readonly string[], context: PackageContext): Promise<void> {
    // dpkg refuses where apt would take the dependants too, and a trial keeps it from stopping half-way.
    for (const flags of [["--dry-run"], []]) {
      const result = await runTool(["dpkg", ...flags, "--purge", "--", ...names], context, { env });
      if (result.exitCode !== 0) throw removalFailed("dpkg", names, result);
    }
  },

  holds: {
    async list({ host }: ReadContext): Promise<string[]> {
      const entries = await readDpkgStatus(host);
      return entries.filter(({ held }) => held).map((entry) => aptName(entry, entries));
    },

    async restore(names: readonly string[], context: PackageContext): Promise<void> {
      const argv = ["apt-mark", "hold", "--", ...names];
      const result = await runTool(argv, context, { env });
      if (result.exitCode !== 0) throw commandFailed(argv, `exited with ${result.exitCode}`, result);
    },
  },
};

/** Makes a change with apt-get, after finishing the work of a dpkg that was interrupted. */
export async function runApt(argv: readonly string[], context: PackageContext): Promise<RunResult> {
  const result = await runTool(argv, context, { env });
  if (result.exitCode === 0 || !result.stderr.includes("dpkg was interrupted")) return result;
  context.log("dpkg was interrupted earlier: finishing its work first");
  // What this cannot configure, apt then either mends or reports.
  await runTool(["dpkg", ...KEEP_CONFIG_FILES, "--configure", "--pending"], context, { env });
  return runTool(argv, context, { env });
}

/** Gives the flags that make apt see one folder alone. The node's own lists are not touched. */
async function useOnly(repository: string, context: PackageContext): Promise<string[]> {
  const state = `${repository}/.apt`;
  // The repository's digests came from signed lists at export, and were checked on the way here.
  await context.host.write(`${state}/sources.list`, `deb [trusted=yes] file:${repository} ./\n`);
  await context.host.makeFolder(`${state}/lists/partial`);
  const flags = [
    ...[`Dir::Etc::SourceList=${state}/sources.list`, "Dir::Etc::SourceParts=-", `Dir::State::Lists=${state}/lists`],
    ...["Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=", "APT::Sandbox::User=root"],
  ].flatMap((setting) => ["-o", setting]);
  const result = await runTool(["apt-get", "update", "--quiet", ...flags], context, { env, interruptible: true });
  if (result.exitCode !== 0) throw commandFailed(["apt-get", "update"], `exited with ${result.exitCode}`, result);
  return flags;
}

const mayRemove = (argv: readonly string[]): string[] => argv.filter((word) => word !== "--no-remove");

/** Whether an installation would remove packages, and only those that it is meant to replace. */
async function removesOnlyReplaced(argv: readonly string[], context: PackageContext): Promise<boolean> {
  const { replaces = [] } = context;
  if (replaces.length === 0) return false;
  const { stdout } = await runTool(mayRemove(argv).toSpliced(2, 0, "--simulate"), context, { env });
  const removed = [...stdout.matchAll(/^Remv ([^\s:]+)/gm)];
  return removed.length > 0 && removed.every(([, name = ""]) => replaces.includes(name));
}

function mayBeStale(output: string): boolean {
  return diagnose(output) !== undefined || output.includes("Failed to fetch");
}

/** One package in dpkg's database. */
export interface DpkgEntry {
  readonly name: string;
  readonly arch: string;
  readonly version: string;
  readonly usable: boolean;
  readonly held: boolean;
  readonly provides: readonly string[];
}

/** Reads dpkg's database itself, because starting dpkg-query for each drift check costs several times as much. */
export function readDpkgStatus(host: ReadHost): Promise<DpkgEntry[]> {
  return host.once("dpkg", async () => {
    // A dpkg that is at work, or was interrupted, has its latest changes in numbered files.
    const pending = (await host.list(`${DPKG}/updates`)).filter((name) => /^\d+$/.test(name)).sort();
    const updates = await Promise.all(pending.map((name) => host.readText(`${DPKG}/updates/${name}`)));
    return parseDpkgStatus([await host.readText(`${DPKG}/status`), ...updates].join("\n\n"));
  });
}

/** Parses dpkg's database. A later paragraph replaces an earlier one of the same package. */
export function parseDpkgStatus(text: string): DpkgEntry[] {
  const entries = new Map<string, DpkgEntry>();
  for (const paragraph of text.split("\n\n")) {
    const name = field(paragraph, "Package");
    if (!name) continue;
    const arch = field(paragraph, "Architecture");
    const [selection, flag, state = ""] = field(paragraph, "Status").split(" ");
    entries.set(`${name}:${arch}`, {
      name,
      arch,
      version: field(paragraph, "Version"),
      usable: flag === "ok" && USABLE_STATES.includes(state),
      held: selection === "hold",
      provides: field(paragraph, "Provides").match(/(?<=^|, )[^\s,]+/g) ?? [],
    });
  }
  return [...entries.values()];
}

function field(paragraph: string, name: string): string {
  const label = `${name}: `;
  const start = paragraph.startsWith(label) ? 0 : paragraph.indexOf(`\n${label}`) + 1;
  if (!paragraph.startsWith(label, start)) return "";
  const end = paragraph.indexOf("\n", start);
  return paragraph.slice(start + label.length, end < 0 ? undefined : end);
}

/** Names a package as apt does: with the architecture only if that is a foreign one. */
export function aptName(entry: DpkgEntry, entries: readonly DpkgEntry[]): string {
  const native = entries.find(({ name }) => name === "dpkg")?.arch;
  return ["", "all", native].includes(entry.arch) ? entry.name : `${entry.name}:${entry.arch}`;
}

/** Finds the installed package that has the wanted name, or that provides it. */
export function findInstalled(wanted: Package, entries: readonly DpkgEntry[]): Installed | undefined {
  const usable = entries.filter((entry) => entry.usable);
  const real = usable.find(
    (entry) =>
      wanted.name.startsWith(entry.name) &&
      [aptName(entry, entries), `${entry.name}:${entry.arch}`].includes(wanted.name),
  );
  // A provider's version says nothing about the name that it provides.
  const found = real ?? (wanted.version ? undefined : usable.find(({ provides }) => provides.includes(wanted.name)));
  if (!found) return undefined;
  const satisfies = wanted.version === "" || wanted.version === found.version;
  return { name: aptName(found, entries), version: found.version, satisfies };
}
