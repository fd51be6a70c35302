import { atLeast, type Version } from "../values/version.ts";
import { CRI, CRI_IMAGES, CRI_RUNTIME } from "./names.ts";
import { isTable, sameValue, type Table, tableAt, withSetting } from "./tables.ts";
import {
  configVersionOf,
  IMAGE_KEYS_UNDER_CONTAINERD,
  MIGRATED_IMAGE_KEYS,
  modernised,
  newestVersion,
  STREAMING_KEY,
  withServerKeys,
} from "./versions.ts";

const IMAGE_DEFAULTS = {
  snapshotter: "overlayfs",
  disable_snapshot_annotations: true,
  discard_unpacked_layers: false,
  use_local_image_pull: false,
};

/**
 * What a release makes of a main file and its imports, worked out without it: it may not be installed yet. Of its
 * defaults, only those that decide how it pulls are filled in.
 */
export function loadedConfig(main: Table, imports: readonly Table[], release: Version): Table {
  if (!atLeast(release, 2, 0)) return imports.reduce((all, file) => withImport(all, file, false), main);
  const newest = newestVersion(release);
  // From 2.3 each file is migrated by itself. Before, they are merged first, and the last version stands for all.
  const [first = {}, ...rest] = [main, ...imports].map((file) => {
    const named = configVersionOf(file) < 2 ? modernised({ version: 1n, ...file }, release) : file;
    if (newest >= 4) return migrated(named, newest, release);
    return named === file ? file : withSetting(named, { path: ["version"], value: undefined });
  });
  const all = rest.reduce((earlier, file) => withImport(earlier, file, true), first);
  return withImageDefaults(migrated(all, newest, release));
}

/** Whether an import's version keeps the release from starting. */
export function refusesImport(main: Table, imported: Table, release: Version): boolean {
  const strict = atLeast(release, 2, 3) && !atLeast(release, 2, 4);
  return strict && configVersionOf(imported) > configVersionOf(main);
}

export function withImageDefaults(config: Table): Table {
  const path = ["plugins", CRI_IMAGES];
  return withSetting(config, { path, value: { ...IMAGE_DEFAULTS, ...tableAt(config, path) } });
}

/** A configuration of version 2 or later in a later one, with the meaning that the release's own migration gives it. */
export function migrated(config: Table, version: number, release: Version): Table {
  const from = configVersionOf(config);
  if (from >= version) return config;
  const split = from < 3 || atLeast(release, 2, 3) ? withCriSplit(config, release) : config;
  return version >= 4 ? withServerKeys(split, 4) : split;
}

/**
 * Splits the CRI plugin's table as version 3 does. Where both an old and a new place are filled, the old one wins for
 * images and the new one for the rest.
 */
function withCriSplit(config: Table, release: Version): Table {
  const [cri = {}, images = {}, runtime = {}] = [CRI, CRI_IMAGES, CRI_RUNTIME].map((name) =>
    tableAt(config, ["plugins", name]),
  );
  const { sandbox_image: sandbox, cni, containerd, ...plain } = cri;
  const inner = isTable(containerd) ? containerd : {};
  const isImageKey = (key: string): boolean => IMAGE_KEYS_UNDER_CONTAINERD.includes(key);
  const plugins = {
    [CRI]: only(cri, (key) => STREAMING_KEY.test(key)),
    [CRI_IMAGES]: {
      ...images,
      ...(sandbox !== undefined && { pinned_images: { ...tableAt(images, ["pinned_images"]), sandbox } }),
      ...only(cri, (key) => MIGRATED_IMAGE_KEYS.includes(key)),
      // containerd gives up before it reaches these, unless there is a table of runtimes.
      ...("runtimes" in inner && only(inner, isImageKey)),
    },
    [CRI_RUNTIME]: {
      ...only(plain, (key) => !STREAMING_KEY.test(key) && !MIGRATED_IMAGE_KEYS.includes(key)),
      ...runtime,
      ...(isTable(cni) && { cni: migratedCni(cni, tableAt(runtime, ["cni"]), release) }),
      ...(isTable(containerd) && {
        containerd: withSandboxers({ ...only(inner, (key) => !isImageKey(key)), ...tableAt(runtime, ["containerd"]) }),
      }),
    },
  };
  return Object.entries(plugins)
    .map(([name, table]) => ({ path: ["plugins", name], value: Object.keys(table).length > 0 ? table : undefined }))
    .reduce(withSetting, { ...config, version: 3n });
}

function migratedCni(old: Table, own: Table, release: Version): Table {
  const { bin_dir: folder, ...others } = old;
  if (folder === undefined || !atLeast(release, 2, 1)) return { ...old, ...own };
  return { ...others, ...own, bin_dirs: [folder] };
}

function withSandboxers(containerd: Table): Table {
  return Object.entries(tableAt(containerd, ["runtimes"]))
    .flatMap(([name, runtime]) => {
      if (!isTable(runtime) || !("sandbox_mode" in runtime)) return [];
      const { sandbox_mode: sandboxer, ...others } = runtime;
      return { path: ["runtimes", name], value: { sandboxer, ...others } };
    })
    .reduce(withSetting, containerd);
}

/**
 * Merges an imported file as containerd does. Outside `plugins`, lists grow and empty values change nothing. 1.x
 * replaces a plugin's table as a whole.
 */
function withImport(config: Table, imported: Table, mergesPlugins: boolean): Table {
  const [own, added] = [tableAt(config, ["plugins"]), tableAt(imported, ["plugins"])];
  const outside = merged(config, { ...imported, plugins: undefined }, (old, value) => {
    if (!Array.isArray(old) || !Array.isArray(value)) return value || old;
    return [...old, ...value.filter((item) => !old.some((other) => sameValue(item, other)))];
  });
  const plugins = mergesPlugins ? merged(own, added, (_, value) => value) : { ...own, ...added };
  return { ...outside, ...(!mergesPlugins && { version: config.version }), plugins };
}

function merged(base: Table, over: Table, combine: (old: unknown, value: unknown) => unknown): Table {
  const entries = Object.entries(over).map(([key, value]) => {
    const old = base[key];
    return [key, isTable(old) && isTable(value) ? merged(old, value, combine) : combine(old, value)];
  });
  return { ...base, ...Object.fromEntries(entries) };
}

function only(table: Table, keeps: (key: string) => boolean): Table {
  return Object.fromEntries(Object.entries(table).filter(([key]) => keeps(key)));
}
