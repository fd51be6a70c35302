import { create } from "@bufbuild/protobuf";
import { type PackageChange, PackageChangeSchema } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Patch } from "../../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { expandGlob, type ReadHost } from "../../host/host.ts";
import { APT_FLAGS, aptName, env, readDpkgStatus, runApt } from "./apt.ts";
import { refreshFailed, runTool, type ToolContext, type Updater, upgradeFailed } from "./manager.ts";

const LISTS = "/var/lib/apt/lists";
/** Unlike `dist-upgrade`, this removes nothing. A new kernel is a new package. */
const UPGRADE = ["upgrade", "--with-new-pkgs"];

/** The updater of Debian and Ubuntu. */
export const aptUpdater: Updater = {
  async refresh(context) {
    const result = await runTool(["apt-get", "update", "--quiet"], context, { env, interruptible: true });
    // apt only warns of a repository that does not answer, and exits with 0.
    if (result.exitCode !== 0 || /^W: .*(Failed to fetch|previous index files)/m.test(result.stderr))
      throw refreshFailed(["apt-get", "update"], result);
  },

  pending: async (spec, context) => simulate(UPGRADE, await keptBy(spec, context), context),

  async upgrade(spec, context) {
    const result = await withPins(await keptBy(spec, context), context.host, (flags) =>
      runApt(["apt-get", ...flags, ...UPGRADE], context),
    );
    if (result.exitCode !== 0) throw upgradeFailed("apt-get", result);
  },

  securityLists: (host) => expandGlob(host, `${LISTS}/*security*Packages*`),

  async vulnerable(context) {
    const { stdout } = await ask(["apt-get", "--simulate", "--ignore-hold", "dist-upgrade"], context);
    return withSecurityUpdate(parseSimulation(stdout), context);
  },

  // The lists bear their server's time, and only a refresh touches this folder.
  marks: { refreshed: [`${LISTS}/partial`], installed: ["/var/lib/dpkg/status"] },
};

/** Lends apt-get's flags, with pins that keep packages for one call. A hold would stay if the agent were killed. */
async function withPins<Result>(
  keep: readonly string[],
  host: ReadHost,
  use: (flags: string[]) => Promise<Result>,
): Promise<Result> {
  const entries = await readDpkgStatus(host);
  const patterns = keep.map((name) => new RegExp(`^${name.replace(/[.+]/g, "\\$&").replaceAll("*", ".*")}$`));
  const pin = (names: string, version: string, priority: number): string =>
    `Package: ${names}\nPin: version ${version}\nPin-Priority: ${priority}\n`;
  const pins = [
    ...entries.flatMap((entry) => {
      const name = aptName(entry, entries);
      return entry.version && patterns.some((pattern) => pattern.test(name) || pattern.test(entry.name))
        ? [pin(name, entry.version, 1001)]
        : [];
    }),
    ...(keep.length > 0 ? [pin(keep.join(" "), "*", -1)] : []),
    // The first pin that matches counts, and this file takes the place of the administrator's.
    (await host.readText("/etc/apt/preferences")) ?? "",
  ];
  return host.withInputFile(pins.join("\n"), (path) =>
    use([...APT_FLAGS, "--fix-broken", "-o", `Dir::Etc::Preferences=${path}`]),
  );
}

/**
 * The packages that an upgrade must leave. For security updates, those are all that none of them needs: naming the
 * updates to `apt-get install` would mark each as installed by hand, and old kernels would never be removed.
 */
async function keptBy({ securityOnly, keep: named }: Patch, context: ToolContext): Promise<readonly string[]> {
  const keep = [...named, ...(await pinnedLower(named, context))];
  if (!securityOnly) return keep;
  const all = await simulate(UPGRADE, keep, context);
  const names = await withSecurityUpdate(all, context);
  const needed = await simulate(["install", "--only-upgrade", "--", ...names], keep, context);
  return [...keep, ...all.map(({ name }) => name).filter((name) => !needed.some((one) => one.name === name))];
}

/** The packages that an administrator's pin would have apt downgrade. */
async function pinnedLower(keep: readonly string[], context: ToolContext): Promise<string[]> {
  const { stdout } = await withPins(keep, context.host, (flags) =>
    ask(["apt-get", "--simulate", ...flags, "--allow-downgrades", ...UPGRADE], context),
  );
  return /DOWNGRADED:\n((?: .*\n)+)/.exec(stdout)?.[1]?.match(/\S+/g) ?? [];
}

async function simulate(
  verb: readonly string[],
  keep: readonly string[],
  context: ToolContext,
): Promise<PackageChange[]> {
  const { stdout } = await withPins(keep, context.host, (flags) =>
    ask(["apt-get", "--simulate", ...flags, ...verb], context),
  );
  return parseSimulation(stdout);
}

async function withSecurityUpdate(changes: readonly PackageChange[], context: ToolContext): Promise<string[]> {
  const names = changes.filter(({ from, to }) => from && from !== to).map(({ name }) => name);
  return names.length > 0 ? parsePolicy((await ask(["apt-cache", "policy", "--", ...names], context)).stdout) : [];
}

async function ask(argv: readonly string[], context: ToolContext): Promise<{ stdout: string }> {
  const result = await runTool(argv, { ...context, log: (): void => {} }, { env, interruptible: true });
  if (result.exitCode !== 0) throw upgradeFailed("apt-get", result);
  return result;
}

/** Parses what `apt-get --simulate` would do. A package that is only configured was left half installed. */
function parseSimulation(stdout: string): PackageChange[] {
  const changes = new Map<string, PackageChange>();
  for (const [, verb, name = "", from, to] of stdout.matchAll(/^(Inst|Conf) (\S+) (?:\[(\S+)\] )?\((\S+)/gm)) {
    if (!changes.has(name))
      changes.set(name, create(PackageChangeSchema, { name, from: verb === "Conf" ? to : from, to }));
  }
  return [...changes.values()];
}

/**
 * Names the packages in the output of `apt-cache policy` for which a security suite has a newer version than the node.
 * That need not be the candidate: a later version in another suite has the fix too.
 */
function parsePolicy(stdout: string): string[] {
  return stdout.split(/^(?=\S)/m).flatMap((entry) => {
    const [, name = "", newer = ""] = /^(\S+):\n.*?Version table:\n(.*?)^ \*\*\* /ms.exec(entry) ?? [];
    return /^ {6,}-?\d+ .*security.* Packages$/m.test(newer) ? [name] : [];
  });
}
