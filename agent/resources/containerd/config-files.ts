import { posix } from "node:path";
import { holds, reportedAt, unmetOnLoading } from "../../../shared/containerd/expected.ts";
import { renderHostsToml } from "../../../shared/containerd/hosts-toml.ts";
import { inlineRoutes } from "../../../shared/containerd/inline-mirrors.ts";
import { DEFAULT_FOLDER, HOSTS_FOLDER } from "../../../shared/containerd/names.ts";
import { type Setting, stringsAt, type Table, valueAt } from "../../../shared/containerd/tables.ts";
import { formatToml, parseToml } from "../../../shared/containerd/toml.ts";
import { configVersionOf } from "../../../shared/containerd/versions.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Containerd } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { atLeast, type Version } from "../../../shared/values/version.ts";
import { expandGlob, type ReadContext, type ReadHost } from "../../host/host.ts";
import { hostsFoldersOf, type Installed, portlessName } from "../../system/containerd.ts";

const DUMP_TIMEOUT_MS = 60_000;

/** One of containerd's configuration files, parsed. */
export interface ConfigFile {
  readonly path: string;
  readonly config: Table;
}

/** containerd's main configuration file, with those that it imports. */
export interface ConfigFiles {
  readonly main: ConfigFile;
  readonly imports: readonly ConfigFile[];
}

/** Lists the patterns that a file imports, as absolute paths. */
export function importPatterns({ path, config }: ConfigFile): string[] {
  return stringsAt(config, ["imports"]).map((pattern) => posix.resolve(posix.dirname(path), pattern));
}

/** Reads the files that a configuration imports, in the order in which containerd loads them. */
export async function readImports(host: ReadHost, root: ConfigFile): Promise<ConfigFile[]> {
  const files = [root];
  for (const importer of files) {
    for (const pattern of importPatterns(importer)) {
      for (const found of await expandGlob(host, pattern)) {
        const text = files.some((file) => file.path === found) ? undefined : await host.readText(found);
        if (text !== undefined) files.push({ path: found, config: parseToml(text, found) });
      }
    }
  }
  return files.slice(1);
}

/** Throws if an import would undo the plan. Imports win over the main file, and belong to others. */
export function refuseOverrides(spec: Containerd, { main, imports }: ConfigFiles, release: Version): void {
  const configs = imports.map(({ config }) => config);
  const unmetWith = (count: number): string[] => unmetOnLoading(spec, main.config, configs.slice(0, count), release);
  const unmet = unmetWith(imports.length).join(", ");
  if (unmet === "") return;
  const culprit = imports.findLast((_, index) => unmetWith(index).length === 0);
  if (!culprit) {
    throw new KkError({
      code: "host-unsupported",
      message: `${main.path} has settings in the key paths of another version, which would override ${unmet}`,
      remedy: "Move them to `containerd.config` in the plan, and take them out of the file.",
    });
  }
  const mixed = configVersionOf(culprit.config) !== configVersionOf(main.config);
  const why = !atLeast(release, 2, 0)
    ? " (containerd 1.x lets an import replace a plugin's whole table)"
    : mixed
      ? ` (it is version ${configVersionOf(culprit.config)}, and ${main.path} is version ${configVersionOf(main.config)})`
      : "";
  throw new KkError({
    code: "host-unsupported",
    message: `containerd's configuration imports ${culprit.path}, which would override ${unmet}${why}`,
    remedy: "Move that file's settings to `containerd.config` in the plan, and remove the file.",
  });
}

/** The last answer is kept, as every look for drift asks the same. */
const dumps = new WeakMap<object, { readonly question: string; readonly dump: Table }>();

/** Has the installed containerd load the files without starting, and refuses a planned setting that it would drop. */
export async function refuseIgnored(
  installed: Installed,
  files: ConfigFiles,
  expected: readonly Setting[],
  context: ReadContext,
): Promise<void> {
  const dump = await dumpOf(installed, files, context);
  // Settings for a plugin that this build lacks may be meant for other nodes.
  const ignored = expected
    .filter(({ path }) => path[0] !== "plugins" || valueAt(dump, path.slice(0, 2)) !== undefined)
    .filter(({ path, value }) => !holds(reportedAt(dump, path), value))
    .map(({ path }) => path);
  if (ignored.length === 0) return;
  const name = `containerd ${installed.version}`;
  const logins = ignored.filter((path) => path[3] === "configs").map((path) => path[4]);
  if (logins.length > 0) {
    throw new KkError({
      code: "host-unsupported",
      message: `${name} takes no logins from its configuration, and the plan has one for ${logins.join(", ")}`,
      remedy: "Name an earlier release in `containerd.version`, or use a mirror that needs no login.",
    });
  }
  throw new KkError({
    code: "host-unsupported",
    message: `${name} would ignore ${ignored.map((path) => path.join(".")).join(", ")}`,
    remedy: "Take that out of `containerd.config`, or spell it as `containerd config default` on the node does.",
  });
}

async function dumpOf(installed: Installed, { main, imports }: ConfigFiles, context: ReadContext): Promise<Table> {
  const { host, signal } = context;
  const text = formatToml({ ...main.config, imports: imports.map(({ path }) => path) });
  const question = [
    installed.binary,
    installed.version,
    text,
    ...imports.map(({ config }) => formatToml(config)),
  ].join();
  const known = dumps.get(host.machine);
  if (known?.question === question) return known.dump;

  // A pipe will not do: containerd reads the file twice if it has a key that it does not know.
  const { exitCode, stdout, stderr } = await host.withInputFile(text, async (path) => {
    const result = await host.tryRun([installed.binary, "--config", path, "config", "dump"], {
      signal,
      timeoutMs: DUMP_TIMEOUT_MS,
    });
    return { ...result, stderr: result.stderr.replaceAll(path, main.path) };
  });
  if (exitCode !== 0) {
    const reason = stderr.trim().split("\n").at(-1);
    const paths = [main, ...imports].map(({ path }) => path).join(", ");
    throw new KkError({
      code: "host-unsupported",
      message: `containerd ${installed.version} cannot read its configuration with the plan in it: ${reason}`,
      remedy: `Mend that setting in \`containerd.config\`, or on the node in ${paths}.`,
    });
  }
  const dump = parseToml(stdout, "the output of `containerd config dump`");
  dumps.set(host.machine, { question, dump });
  return dump;
}

/** A file to write or a link to make, so that a registry setting of the node's own stays in force. */
export type Carried = { readonly path: string } & ({ readonly text: string } | { readonly target: string });

/** Finds what to keep of each registry that the plan leaves alone: inline mirrors and TLS, or a folder elsewhere. */
export async function carryOver(
  host: ReadHost,
  configs: readonly Table[],
  planned: readonly string[],
  release: Version,
): Promise<Carried[]> {
  const taken = new Set([...planned, ...planned.map(portlessName)]);
  const carried: Carried[] = [];
  for (const config of configs) {
    for (const [name, entries] of inlineRoutes(config)) {
      const path = `${HOSTS_FOLDER}/${name}/hosts.toml`;
      if (taken.has(name) || (await host.stat(path))) continue;
      taken.add(name);
      const text = renderHostsToml(entries, { release, thenUpstream: name === DEFAULT_FOLDER });
      carried.push({ path, text: `# Moved here from config.toml by kkctl.\n${text}` });
    }
    for (const folder of hostsFoldersOf(config).filter((other) => other !== HOSTS_FOLDER)) {
      for (const name of await host.list(folder)) {
        const path = `${HOSTS_FOLDER}/${name}`;
        if (taken.has(name) || (await host.stat(path)) || !(await host.stat(`${folder}/${name}`))) continue;
        taken.add(name);
        carried.push({ path, target: `${folder}/${name}` });
      }
    }
  }
  return carried;
}

/** Throws if a folder of the node's own would hide the plan's settings for a registry. */
export async function refuseShadows(host: ReadHost, planned: readonly string[]): Promise<void> {
  const folders = await host.list(HOSTS_FOLDER);
  const hidden = planned.find((name) => portlessName(name) !== name && folders.includes(portlessName(name)));
  if (hidden === undefined) return;
  throw new KkError({
    code: "host-unsupported",
    message: `containerd would read ${HOSTS_FOLDER}/${portlessName(hidden)} in place of the plan's settings for ${hidden}`,
    remedy: "Remove that folder from the node.",
  });
}
