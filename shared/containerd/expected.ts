import type { Containerd } from "../gen/kkctl/v1/runtime_steps_pb.ts";
import type { Version } from "../values/version.ts";
import { loadedConfig, migrated, refusesImport } from "./loading.ts";
import { concerns, plannedSettings, pullSettings, repairs } from "./settings.ts";
import { isTable, type KeyPath, type Setting, type Table, tableAt, valueAt } from "./tables.ts";
import { newestVersion } from "./versions.ts";

const SECONDS: Readonly<Record<string, number>> = { ns: 1e-9, us: 1e-6, µs: 1e-6, ms: 1e-3, s: 1, m: 60, h: 3600 };
const DURATION_PART = /([\d.]+)(ns|us|µs|ms|s|m|h)/g;

/** What the release must end up with for the plan to be in effect, in the key paths that it works in. */
export function expectedSettings(spec: Containerd, main: Table, release: Version): Setting[] {
  const config = migrated(main, newestVersion(release), release);
  const settings = plannedSettings(spec, config, release);
  // Of two values for one key, the later is the one that was written.
  const last = new Map(settings.map((setting) => [JSON.stringify(setting.path), setting]));
  return [...last.values()].filter((setting) => setting.path[0] !== "imports" && concerns(setting, release));
}

/** The names of the settings that would not be as the plan needs them once the release has loaded these files. */
export function unmetOnLoading(spec: Containerd, main: Table, imports: readonly Table[], release: Version): string[] {
  if (imports.some((file) => refusesImport(main, file, release))) return ["version"];
  const loaded = loadedConfig(main, imports, release);
  const unmet = expectedSettings(spec, main, release).filter(({ path, value }) => !holds(valueAt(loaded, path), value));
  const names = [...unmet, ...repairs(loaded), ...pullSettings(loaded, release)].map(({ path }) => path.join("."));
  return [...new Set(names), ...Object.keys(tableAt(loaded, ["plugins"])).filter((name) => !name.includes("."))];
}

/**
 * Whether a value that containerd reports is the planned one. It prints empty values or leaves them out as it likes,
 * spells durations its own way, and lets imports add to lists.
 */
export function holds(found: unknown, planned: unknown): boolean {
  if (Array.isArray(planned)) return planned.every((item) => [found].flat().some((other) => holds(other, item)));
  if (isTable(planned)) {
    const table = isTable(found) ? found : {};
    return Object.keys({ ...table, ...planned }).every((key) => holds(memberOf(table, key), memberOf(planned, key)));
  }
  return comparable(found) === comparable(planned);
}

export function reportedAt(table: unknown, path: KeyPath): unknown {
  return path.reduce((inner, key) => (isTable(inner) ? memberOf(inner, key) : undefined), table);
}

/** A key's value under its TOML name, or under the JSON name that CRI makes of it. */
function memberOf(table: Table, key: string): unknown {
  const plain = (name: string): string => name.replaceAll("_", "").toLowerCase();
  return valueAt(table, [key]) ?? Object.entries(table).find(([name]) => plain(name) === plain(key))?.[1];
}

function comparable(value: unknown): unknown {
  if (typeof value === "bigint") return Number(value) || undefined;
  if (typeof value === "object" && value !== null && Object.keys(value).length === 0) return undefined;
  if (typeof value !== "string" || value.replace(DURATION_PART, "") !== "") return value || undefined;
  const parts = [...value.matchAll(DURATION_PART)].map(([, count, unit = ""]) => Number(count) * (SECONDS[unit] ?? 0));
  return Math.round(parts.reduce((sum, part) => sum + part, 0) * 1e9) || undefined;
}
