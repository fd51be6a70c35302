import { create } from "@bufbuild/protobuf";
import { type PackageChange, PackageChangeSchema } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Patch } from "../../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { expandGlob, type ReadHost } from "../../host/host.ts";
import { outputOf, refreshFailed, runTool, type Updater, upgradeFailed } from "./manager.ts";
import { askRpm, type RpmEntry, rpmToolFlags } from "./rpm.ts";

/** The folders in which dnf, dnf5 and yum keep a repository's lists. */
const CACHES = ["/var/cache/dnf/*-*/repodata", "/var/cache/libdnf5/*-*/repodata", "/var/cache/yum/*/*/*/gen"];
/** A package's row in the table of a transaction. A long name puts the rest of it on the next line. */
const ROW = /^ (\S+)\s+(\S+)\s+(\S+)\s+\S+\s+[\d.]+ +\w+ *$/gm;
const UPDATES_EXIST = 100;

/** Makes the updater for dnf or yum. */
export function rpmUpdater(tool: "dnf" | "yum"): Updater {
  const base = [tool, ...rpmToolFlags(tool)];
  const upgradeArgs = ({ securityOnly, keep }: Patch): string[] => [
    // An update that needs a newer version of a package that is kept is left out, and stops no other.
    tool === "dnf" ? "--setopt=best=False" : "--skip-broken",
    ...keep.map((name) => `--exclude=${name}`),
    // yum's `upgrade` would let one package replace another.
    tool === "dnf" ? "upgrade" : "update",
    ...(securityOnly ? ["--security"] : []),
  ];
  const quiet = { log: (): void => {} };

  return {
    async refresh(context) {
      await runTool([...base, "clean", "expire-cache"], context);
      const argv = [...base, "--assumeyes", "--setopt=*.skip_if_unavailable=False", "makecache"];
      const result = await runTool(argv, context, { interruptible: true });
      if (result.exitCode !== 0) throw refreshFailed([tool, "makecache"], result);
    },

    async pending(spec, context) {
      const argv = [...base, "--assumeno", ...upgradeArgs(spec)];
      const result = await runTool(argv, { ...context, ...quiet }, { interruptible: true });
      // To decline a transaction counts as a failure.
      if (result.exitCode !== 0 && !/Operation aborted|Exiting on user command/i.test(outputOf(result)))
        throw upgradeFailed(tool, result);
      return parseTransaction(result.stdout, await askRpm(["--all"], context));
    },

    async upgrade(spec, context) {
      const result = await runTool([...base, "--assumeyes", ...upgradeArgs(spec)], context);
      if (result.exitCode !== 0) throw upgradeFailed(tool, result);
    },

    async securityLists(host: ReadHost) {
      return (await Promise.all(CACHES.map((folder) => expandGlob(host, `${folder}/*updateinfo*`)))).flat();
    },

    async vulnerable(context) {
      const argv = [...base, "--quiet", "--cacheonly", "check-update", "--security"];
      const result = await runTool(argv, context, { interruptible: true });
      if (![0, UPDATES_EXIST].includes(result.exitCode)) throw upgradeFailed(tool, result);
      const [updates = ""] = result.stdout.split(/^Obsoleting/im);
      return [...new Set([...updates.matchAll(/^(\S+)\.\w+\s+\S+-\S+\s+\S+ *$/gm)].flatMap(([, name]) => name ?? []))];
    },

    marks: {
      refreshed: CACHES.map((folder) => `${folder}/*`),
      installed: ["/var/lib/rpm/*.sqlite", "/var/lib/rpm/Packages", "/usr/lib/sysimage/rpm/*.sqlite"],
    },
  };
}

/** Parses the table that dnf, dnf5 or yum prints of a transaction. `installed` gives the versions that it replaces. */
function parseTransaction(stdout: string, installed: readonly RpmEntry[]): PackageChange[] {
  const versions = new Map(
    installed.map(({ name, arch, epoch, version, release }) => [
      `${name}.${arch}`,
      withoutZeroEpoch(`${epoch}:${version}-${release}`),
    ]),
  );
  return stdout.split(/^(?=\S)/m).flatMap((section) => {
    const verb = /^(Upgrading|Updating|Installing|Removing)[a-z ]*:$/m.exec(section)?.[1];
    return [...(verb ? section.matchAll(ROW) : [])].map(([, name, arch, listed = ""]) => {
      const version = withoutZeroEpoch(listed);
      if (verb === "Removing") return create(PackageChangeSchema, { name, from: version });
      const from = verb === "Installing" ? "" : versions.get(`${name}.${arch}`);
      return create(PackageChangeSchema, { name, from, to: version });
    });
  });
}

function withoutZeroEpoch(version: string): string {
  return version.replace(/^0:/, "");
}
