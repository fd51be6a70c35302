import type { Package } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { ReadContext, RunResult } from "../../host/host.ts";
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

const QUERY_TIMEOUT_MS = 60_000;
const QUERY_FORMAT = "%{NAME}\\t%{ARCH}\\t%{EPOCHNUM}\\t%{VERSION}\\t%{RELEASE}\\n";

const SETTINGS = [
  // The wait for a lock is ours: theirs has no end.
  "exit_on_lock=True",
  // A package that obsoletes another would remove it.
  "obsoletes=False",
];
const TOOL_SETTINGS = {
  dnf: ["strict=True", "install_weak_deps=False"],
  yum: ["skip_missing_names_on_install=False"],
};

/** One package in rpm's database. */
export interface RpmEntry {
  readonly name: string;
  readonly arch: string;
  readonly epoch: string;
  readonly version: string;
  readonly release: string;
}

/** Parses the output of `rpm --query` in this file's format. */
export function parseRpmQuery(stdout: string): RpmEntry[] {
  return stdout
    .split("\n")
    .map((line) => line.split("\t"))
    .filter((fields) => fields.length === 5)
    .map(([name = "", arch = "", epoch = "", version = "", release = ""]) => ({ name, arch, epoch, version, release }));
}

/** Whether a package has the wanted version. The epoch and the release may each be left out, as they may for dnf. */
export function hasVersion({ epoch, version, release }: RpmEntry, wanted: string): boolean {
  const forms = [version, `${version}-${release}`].flatMap((form) => [form, `${epoch}:${form}`]);
  return wanted === "" || forms.includes(wanted);
}

/** Asks rpm for the installed packages that these arguments select. */
export async function askRpm(selection: readonly string[], { host, signal }: ReadContext): Promise<RpmEntry[]> {
  const argv = ["rpm", "--query", "--queryformat", QUERY_FORMAT, ...selection];
  const result = await host.tryRun(argv, { signal, timeoutMs: QUERY_TIMEOUT_MS });
  // rpm exits with the number of names that it did not find, so only its words tell a broken database.
  if (result.exitCode !== 0 && /^error:|no such program/m.test(result.stderr)) {
    throw commandFailed(["rpm", "--query"], `exited with ${result.exitCode}`, result);
  }
  return parseRpmQuery(result.stdout);
}

async function query(wanted: readonly Package[], context: ReadContext): Promise<Record<string, Installed>> {
  const entries = await askRpm(["--", ...wanted.map(({ name }) => name)], context);
  const installed: Record<string, Installed> = {};
  for (const { name, version } of wanted) {
    let candidates = entries.filter((entry) => name === entry.name || name === `${entry.name}.${entry.arch}`);
    if (candidates.length === 0 && !version) candidates = await askRpm(["--whatprovides", "--", name], context);
    const found = candidates.find((entry) => hasVersion(entry, version)) ?? candidates[0];
    if (!found) continue;
    installed[name] = {
      name: name === `${found.name}.${found.arch}` ? name : found.name,
      version: `${found.version}-${found.release}`,
      satisfies: hasVersion(found, version),
    };
  }
  return installed;
}

function namesOf(wanted: readonly Package[]): string[] {
  return wanted.map(({ name, version }) => (version ? `${name}-${version}` : name));
}

/** The settings of every call of dnf or yum. */
export function rpmToolFlags(tool: "dnf" | "yum"): string[] {
  return [...SETTINGS, ...TOOL_SETTINGS[tool]].map((setting) => `--setopt=${setting}`);
}

/** Makes the package manager for dnf or yum. */
export function rpmManager(tool: "dnf" | "yum"): PackageManager {
  const base = [tool, "--assumeyes", ...rpmToolFlags(tool)];

  async function transact(verb: string, wanted: readonly Package[], context: PackageContext): Promise<void> {
    const sources = context.repository ? await useOnly(context.repository, context) : [];
    const attempt = (): Promise<RunResult> => runTool([...base, ...sources, verb, ...namesOf(wanted)], context);
    let result = await attempt();
    if (result.exitCode !== 0 && !context.repository && mayBeStale(outputOf(result))) {
      context.log("refreshing the package lists");
      await runTool([...base, "clean", "expire-cache"], context);
      result = await attempt();
    }
    if (result.exitCode !== 0) throw installFailed(tool, namesOf(wanted), result);
  }

  return {
    query,

    async install(wanted: readonly Package[], context: PackageContext): Promise<void> {
      await transact("install", wanted, context);
      if (tool === "dnf") return;
      // yum passes over a version that is older than the one it has.
      const installed = await query(wanted, context);
      const newer = wanted.filter(({ name }) => installed[name]?.satisfies === false);
      if (newer.length > 0) await transact("downgrade", newer, context);
    },

    async remove(names: readonly string[], context: PackageContext): Promise<void> {
      // rpm refuses where dnf would take the dependants too. A kernel's packages are there in several versions.
      const result = await runTool(["rpm", "--erase", "--allmatches", "--", ...names], context);
      if (result.exitCode !== 0) throw removalFailed("rpm", names, result);
    },
  };
}

/** Gives the flags that make dnf or yum see one folder alone. */
async function useOnly(repository: string, { host }: PackageContext): Promise<string[]> {
  const state = `${repository}/.dnf`;
  // Signatures were checked at export, and digests on the way here.
  const settings = ["name=kkctl bundle", `baseurl=file://${repository}`, "gpgcheck=0", "module_hotfixes=1"];
  await host.write(`${state}/kkctl-bundle.repo`, `[kkctl-bundle]\n${settings.join("\n")}\n`);
  return [
    `--setopt=reposdir=${state}`,
    `--setopt=cachedir=${state}/cache`,
    "--disablerepo=*",
    "--enablerepo=kkctl-bundle",
  ];
}

function mayBeStale(output: string): boolean {
  return (
    diagnose(output) !== undefined ||
    /Error downloading packages|Failed to download packages|Cannot download/.test(output)
  );
}
