import { posix } from "node:path";
import { plannedSettings, repairs } from "../../../shared/containerd/settings.ts";
import {
  leavesOf,
  sameValue,
  stringsAt,
  type Table,
  tableAt,
  valueAt,
  withSetting,
} from "../../../shared/containerd/tables.ts";
import { parseToml } from "../../../shared/containerd/toml.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Containerd } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { atLeast, type Version } from "../../../shared/values/version.ts";
import { expandGlob } from "../../host/glob.ts";
import type { Host } from "../../host/host.ts";

interface Import {
  readonly path: string;
  readonly config: Table;
}

/** The files that a configuration imports, in the order in which containerd loads them. */
export async function readImports(host: Host, root: Import): Promise<Import[]> {
  const files = [root];
  for (const { path, config } of files) {
    for (const pattern of stringsAt(config, ["imports"])) {
      for (const found of await expandGlob(host, posix.resolve(posix.dirname(path), pattern))) {
        const text = files.some((file) => file.path === found) ? undefined : await host.readText(found);
        if (text !== undefined) files.push({ path: found, config: parseToml(text, found) });
      }
    }
  }
  return files.slice(1);
}

/** Imports win over the main file and belong to others, so one that would undo the plan is refused. */
export function refuseOverrides(spec: Containerd, config: Table, imports: readonly Import[], release: Version): void {
  const planned = plannedSettings(spec, config, release);
  const wrongIn = (loaded: Table): string[] => [
    ...planned.filter(({ path, value }) => !holds(valueAt(loaded, path), value)).map(({ path }) => path.join(".")),
    ...repairs(loaded).map(({ path }) => path.join(".")),
    ...Object.keys(tableAt(loaded, ["plugins"])).filter((name) => !name.includes(".")),
  ];
  let loaded = config;
  let culprit: string | undefined;
  for (const file of imports) {
    loaded = withImport(loaded, file.config, release);
    culprit = wrongIn(loaded).length > 0 ? (culprit ?? file.path) : undefined;
  }
  if (!culprit) return;
  const why = atLeast(release, 2, 0) ? "" : " (containerd 1.x lets an import replace a plugin's whole table)";
  throw new KkError({
    code: "host-unsupported",
    message: `containerd's configuration imports ${culprit}, which would override ${wrongIn(loaded).join(", ")}${why}`,
    remedy: "Move that file's settings to `containerd.config` in the plan, and remove the file.",
  });
}

/** Lists are appended to, so a planned one holds if its items are there. */
function holds(found: unknown, planned: unknown): boolean {
  if (!Array.isArray(found) || !Array.isArray(planned)) return sameValue(found || undefined, planned || undefined);
  return planned.every((item) => found.some((other) => sameValue(item, other)));
}

function withImport(config: Table, imported: Table, release: Version): Table {
  const replaced = atLeast(release, 2, 0) ? [] : Object.keys(tableAt(imported, ["plugins"]));
  const base = replaced.map((name) => ({ path: ["plugins", name], value: undefined })).reduce(withSetting, config);
  return leavesOf(imported)
    .filter(({ path: [top], value }) => top === "plugins" || (value && top !== "version"))
    .map(({ path, value }) => {
      const earlier = valueAt(base, path);
      return { path, value: Array.isArray(earlier) && Array.isArray(value) ? [...earlier, ...value] : value };
    })
    .reduce(withSetting, base);
}
