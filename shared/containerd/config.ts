import { KkError } from "../errors.ts";
import type { Containerd } from "../gen/kkctl/v1/runtime_steps_pb.ts";
import type { Version } from "../values/version.ts";
import { unmetOnLoading } from "./expected.ts";
import { loadedConfig, migrated } from "./loading.ts";
import { CONFIG_FILE, CRI_IMAGES } from "./names.ts";
import { LOCAL_PULL, plannedSettings, pullSettings, repairs } from "./settings.ts";
import { sameValue, stringAt, type Table, valueAt, withSetting } from "./tables.ts";
import { formatToml, parseToml, withoutSecrets } from "./toml.ts";
import { configVersionOf, modernised, newestVersion } from "./versions.ts";

export interface ConfigInput {
  /** The release of containerd that will read the file. */
  readonly release: Version;
  /** The file as it is now, unless the host has none. */
  readonly current?: string;
  readonly previous?: Previous;
  /** The files that it imports, in order. */
  readonly imports?: readonly Table[];
}

/** What kkctl last applied, and the file as it was before the first time. */
interface Previous {
  readonly spec: Containerd;
  readonly original?: string;
}

export interface RenderedConfig {
  readonly config: Table;
  /** The file's text. If the current one already means the same, it is that one, comments and all. */
  readonly text: string;
  readonly hasCredentials: boolean;
}

/** The node's config.toml with the plan's settings in it, and all others kept. */
export function renderContainerdConfig(spec: Containerd, input: ConfigInput): RenderedConfig {
  const { release, current, previous, imports = [] } = input;
  const found = parseToml(current ?? "", CONFIG_FILE);
  let config = modernised(found, release);
  if (previous) config = withoutPlan(config, previous, input);
  config = withPlan(config, spec, input);

  const raised = (version: number): Table => withPlan(migrated(config, version, release), spec, input);
  const works = (main: Table): boolean => unmetOnLoading(spec, main, imports, release).length === 0;
  // An import of a later version stops 2.3 from starting, and earlier releases from migrating this file.
  const latest = Math.min(Math.max(...imports.map(configVersionOf)), newestVersion(release));
  if (latest > configVersionOf(config) && !works(config) && works(raised(latest))) config = raised(latest);
  // A file that kkctl made is readied for such imports, but only when containerd restarts anyway.
  const ours = previous && previous.original === undefined && configVersionOf(config) === 3;
  if (ours && newestVersion(release) === 4 && !sameValue(config, found)) config = raised(4);
  return {
    config,
    text: current !== undefined && sameValue(config, found) ? current : formatToml(config),
    hasCredentials: !sameValue(config, withoutSecrets(config)),
  };
}

function withPlan(own: Table, spec: Containerd, { release, imports = [] }: ConfigInput): Table {
  const planned = plannedSettings(spec, own, release);
  let config = planned.reduce(withSetting, own);
  config = repairs(config).reduce(withSetting, config);
  const loaded = loadedConfig(config, imports, release);
  const pulling = pullSettings(loaded, release);
  if (pulling.length > 0 && planned.some(({ path }) => path.at(-1) === LOCAL_PULL.at(-1))) {
    const snapshotter = stringAt(loaded, ["plugins", CRI_IMAGES, "snapshotter"]);
    throw new KkError({
      code: "host-unsupported",
      message: `containerd cannot pull for the snapshotter "${snapshotter}" without use_local_image_pull`,
      remedy: "Leave use_local_image_pull out of `containerd.config`, and out of any file that config.toml imports.",
    });
  }
  return pulling.reduce(withSetting, config);
}

function withoutPlan(config: Table, previous: Previous, { release, imports = [] }: ConfigInput): Table {
  const version = configVersionOf(config);
  const original = migrated(modernised(parseToml(previous.original ?? "", CONFIG_FILE), release), version, release);
  // If someone has since put an earlier version in its place, the old values do not fit it.
  const values = configVersionOf(original) === version ? original : {};
  const unaided = loadedConfig(withSetting(config, { path: LOCAL_PULL, value: undefined }), imports, release);
  return [...plannedSettings(previous.spec, config, release), ...pullSettings(unaided, release)]
    .map(({ path }) => ({ path, value: valueAt(values, path) }))
    .reduce(withSetting, config);
}
