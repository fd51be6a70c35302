import type { Containerd } from "../gen/kkctl/v1/runtime_steps_pb.ts";
import type { Version } from "../values/version.ts";
import { CONFIG_FILE } from "./names.ts";
import { plannedSettings, repairs } from "./settings.ts";
import { sameValue, type Table, valueAt, withSetting } from "./tables.ts";
import { formatToml, parseToml, withoutSecrets } from "./toml.ts";
import { configVersionOf, modernised } from "./versions.ts";

export interface ConfigInput {
  /** The release of containerd that will read the file. */
  readonly release: Version;
  /** The file as it is. Absent on a fresh host. */
  readonly current?: string;
  /** What kkctl last applied, and the file as it was before the first time. */
  readonly previous?: { readonly spec: Containerd; readonly original?: string };
}

export interface RenderedConfig {
  readonly config: Table;
  /** The current text, comments and all, if it already says the same. */
  readonly text: string;
  readonly hasCredentials: boolean;
}

/** The node's config.toml with the plan's settings in it, and all others kept. */
export function renderContainerdConfig(spec: Containerd, { release, current, previous }: ConfigInput): RenderedConfig {
  const found = parseToml(current ?? "", CONFIG_FILE);
  let config = modernised(found, release);
  if (previous) config = withoutPlan(config, previous, release);
  config = plannedSettings(spec, config, release).reduce(withSetting, config);
  config = repairs(config).reduce(withSetting, config);
  return {
    config,
    text: current !== undefined && sameValue(config, found) ? current : formatToml(config),
    hasCredentials: !sameValue(config, withoutSecrets(config)),
  };
}

function withoutPlan(config: Table, previous: NonNullable<ConfigInput["previous"]>, release: Version): Table {
  const original = modernised(parseToml(previous.original ?? "", CONFIG_FILE), release);
  // If someone has since migrated the file, the old values have no place in it.
  const values = configVersionOf(original) === configVersionOf(config) ? original : {};
  const planned = plannedSettings(previous.spec, config, release);
  return planned.map(({ path }) => ({ path, value: valueAt(values, path) })).reduce(withSetting, config);
}
