import { link, mkdir, readFile, symlink, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Arch } from "../../shared/values/arch.ts";

/** A system package, whatever its format. */
export interface SystemPackage {
  readonly name: string;
  readonly summary: string;
  /** Its files, at their absolute paths under this folder. */
  readonly root: string;
  /** The paths that it owns, each with all below it. */
  readonly owns: readonly string[];
  /** Shell that defines `installed`, `removing`, `removed` and `purged`. */
  readonly hooks: string;
}

export interface Build {
  readonly version: string;
  readonly revision: string;
  readonly arch: Arch;
  /** What its Node.js needs beyond glibc and libstdc++, such as `libatomic.so.1`. */
  readonly libraries: readonly string[];
  readonly maintainer: string;
  /** gzip's, from 0 to 9. */
  readonly level: number;
  /** Where the packages go. */
  readonly out: string;
}

interface Layout {
  readonly summary: string;
  /** From the staged tree to /usr/lib/NAME. */
  readonly files: Readonly<Record<string, string>>;
  readonly units: readonly string[];
}

const same = (...paths: string[]): Record<string, string> => Object.fromEntries(paths.map((path) => [path, path]));

function layouts(arch: Arch): Record<string, Layout> {
  const common = same("LICENSE", "dist/THIRD-PARTY-LICENSES", `${arch}/node`, `${arch}/node.LICENSE`);
  return {
    "kk-agent": {
      summary: "The agent of kkctl, which keeps a node as its plan describes",
      files: { ...common, ...same("dist/kk-agent.mjs"), kkctl: "kk-agent" },
      units: ["kk-agent.service"],
    },
    "kk-coordinator": {
      summary: "The standing coordinator of kkctl, with its NATS server",
      files: {
        ...common,
        ...same("kk-coordinator", "dist/kk-coordinator.mjs", "deploy/alerts.yaml"),
        ...same("deploy/install-coordinator.sh", "deploy/kk-coordinator.service", "deploy/kk-nats.service"),
        [`${arch}/nats-server`]: "bin/nats-server",
        [`${arch}/nats-server.LICENSE`]: "nats-server.LICENSE",
      },
      units: ["kk-coordinator.service", "kk-nats.service"],
    },
  };
}

/** Lays each package out in a folder of its own under `work`, which must be on the tree's file system. */
export function stagePackages(tree: string, arch: Arch, work: string): Promise<SystemPackage[]> {
  const stage = async (name: string, { summary, files, units }: Layout): Promise<SystemPackage> => {
    const root = join(work, name);
    const at = async (path: string): Promise<string> => {
      await mkdir(dirname(join(root, path)), { recursive: true });
      return join(root, path);
    };
    const shipped = (path: string): Promise<string> => readFile(join(tree, "deploy", path), "utf8");
    const unitPath = (unit: string): string => `/usr/lib/systemd/system/${unit}`;
    for (const [from, to] of Object.entries(files)) await link(join(tree, from), await at(`/usr/lib/${name}/${to}`));
    await symlink(`../lib/${name}/${name}`, await at(`/usr/bin/${name}`));
    for (const unit of units) await writeFile(await at(unitPath(unit)), packagedUnit(await shipped(unit)));
    const hooks = [
      `units="${units.join(" ")}"`,
      await shipped("packaging/hooks.sh"),
      await shipped(`packaging/${name}.sh`),
    ];
    const owns = [`/usr/lib/${name}`, `/usr/bin/${name}`, ...units.map(unitPath)];
    return { name, summary, root, owns, hooks: hooks.join("\n") };
  };
  return Promise.all(Object.entries(layouts(arch)).map(([name, layout]) => stage(name, layout)));
}

/** The agent's unit is written for the agent that kkctl installs, which is enrolled before it first starts. */
function packagedUnit(unit: string): string {
  if (!unit.includes("/opt/kkctl/")) return unit;
  return unit
    .replace("/opt/kkctl/agent.env", "/etc/default/kk-agent")
    .replace("/opt/kkctl/bin/", "/usr/bin/")
    .replace("[Unit]\n", "[Unit]\nConditionPathExists=/var/lib/kkctl/identity/credentials.json\n");
}
