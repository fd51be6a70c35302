import { posix } from "node:path";
import { unmetOnLoading } from "../../../shared/containerd/expected.ts";
import { stringsAt, type Table } from "../../../shared/containerd/tables.ts";
import { parseToml } from "../../../shared/containerd/toml.ts";
import { configVersionOf } from "../../../shared/containerd/versions.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Containerd } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { atLeast, type Version } from "../../../shared/values/version.ts";
import { expandGlob } from "../../host/glob.ts";
import type { Host } from "../../host/host.ts";

export interface ConfigFile {
  readonly path: string;
  readonly config: Table;
}

export interface ConfigFiles {
  readonly main: ConfigFile;
  readonly imports: readonly ConfigFile[];
}

export function importPatterns({ path, config }: ConfigFile): string[] {
  return stringsAt(config, ["imports"]).map((pattern) => posix.resolve(posix.dirname(path), pattern));
}

/** The files that a configuration imports, in the order in which containerd loads them. */
export async function readImports(host: Host, root: ConfigFile): Promise<ConfigFile[]> {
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

/** Imports win over the main file and belong to others, so one that would undo the plan is refused. */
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
