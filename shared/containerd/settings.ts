import type { Containerd } from "../gen/kkctl/v1/runtime_steps_pb.ts";
import { atLeast, type Version } from "../values/version.ts";
import { migrated, withImageDefaults } from "./loading.ts";
import { CRI, CRI_IMAGES, CRI_RUNTIME, HOSTS_FOLDER } from "./names.ts";
import {
  isTable,
  type KeyPath,
  leavesOf,
  type Setting,
  sameValue,
  stringAt,
  stringsAt,
  type Table,
  tableAt,
  valueAt,
  withSetting,
} from "./tables.ts";
import { configVersionOf, pathIn } from "./versions.ts";

export const LOCAL_PULL = ["plugins", CRI_IMAGES, "use_local_image_pull"];

const RUNC_SHIM = "io.containerd.runc.v2";
const FLOAT_KEYS = ["pause_threshold", "sampling_ratio"];

/** A key path of the CRI plugin in version 2, as it stands in this configuration. */
export function criPath(config: Table, ...keys: string[]): KeyPath {
  return pathIn(configVersionOf(config), ["plugins", CRI, ...keys]);
}

/** What the plan decides, in the key paths of `config`. Each is put back as it was when it leaves the plan. */
export function plannedSettings(spec: Containerd, config: Table, release: Version): Setting[] {
  const own = [
    { path: criPath(config, "registry", "config_path"), value: HOSTS_FOLDER },
    ...(spec.dataDir ? [{ path: ["root"], value: spec.dataDir }] : []),
    ...(spec.sandboxImage ? [{ path: criPath(config, "sandbox_image"), value: spec.sandboxImage }] : []),
    ...cniSettings(spec.cniBinDir, config, release),
    ...spec.logins.map(({ authority, username, password, identityToken }) => ({
      path: criPath(config, "registry", "configs", authority, "auth"),
      value: identityToken ? { identitytoken: identityToken } : { username, password },
    })),
  ];
  const passed = leavesOf(JSON.parse(spec.settingsJson || "{}") as Table).flatMap(({ path, value }) => {
    if (path.join("/") === `plugins/${CRI}/cni/bin_dir`) return cniSettings(String(value), config, release);
    const there = pathIn(configVersionOf(config), path);
    const isFloat = FLOAT_KEYS.includes(path.at(-1) ?? "") || typeof valueAt(config, there) === "number";
    return [{ path: there, value: isFloat ? value : withIntegers(value) }];
  });
  const settings = [...own, ...passed, ...cgroupSettings(spec, passed.reduce(withSetting, config))];
  return [...settings, ...unmigrated(passed, settings.reduce(withSetting, config), release)];
}

/** Whether a setting applies to a release. Those before 2.1 pull in only one way, and need no setting for it. */
export function concerns({ path }: Setting, release: Version): boolean {
  return path.at(-1) !== "use_local_image_pull" || atLeast(release, 2, 1);
}

/**
 * The setting that turns on local pulls, if the snapshotter needs it. From 2.1, pulls go through a service that unpacks
 * only for its own snapshotters. Several settings, any login among them, bring back local pulls by themselves. `loaded`
 * is the configuration as containerd has it.
 */
export function pullSettings(loaded: Table, release: Version): Setting[] {
  if (!atLeast(release, 2, 1)) return [];
  const images = tableAt(loaded, ["plugins", CRI_IMAGES]);
  const unpacks = [valueAt(loaded, ["plugins", "io.containerd.transfer.v1.local", "unpack_config"])].flat();
  const served = ["", "overlayfs", ...unpacks.map((entry) => stringAt(entry, ["snapshotter"]))];
  if (atLeast(release, 2, 3)) served.push("erofs");
  const local =
    images.use_local_image_pull ||
    images.discard_unpacked_layers ||
    images.image_pull_with_sync_fs ||
    !images.disable_snapshot_annotations ||
    Number(images.max_concurrent_downloads ?? 3) !== 3 ||
    ["configs", "auths"].some((key) => Object.keys(tableAt(images, ["registry", key])).length > 0);
  return local || served.includes(stringAt(images, ["snapshotter"])) ? [] : [{ path: LOCAL_PULL, value: true }];
}

/** What has to go or be there for the CRI plugin to load beside the planned settings. */
export function repairs(config: Table): Setting[] {
  const disabled = stringsAt(config, ["disabled_plugins"]);
  const stillDisabled = disabled.filter((name) => !["cri", CRI, CRI_IMAGES, CRI_RUNTIME].includes(name));
  const runc = criPath(config, "containerd", "runtimes", "runc");
  const untyped = valueAt(config, runc) !== undefined && stringAt(config, [...runc, "runtime_type"]) === "";
  const hosts = Object.keys(tableAt(config, criPath(config, "registry", "configs")));
  const obsolete = [
    criPath(config, "registry", "mirrors"),
    ...hosts.map((host) => criPath(config, "registry", "configs", host, "tls")),
  ];
  return [
    ...(stillDisabled.length < disabled.length ? [{ path: ["disabled_plugins"], value: stillDisabled }] : []),
    // On 1.x, a runtime's table replaces the default one as a whole.
    ...(untyped ? [{ path: [...runc, "runtime_type"], value: RUNC_SHIM }] : []),
    // `containerd config default` prints these tables empty, which does no harm.
    ...obsolete
      .filter(
        (path) => Object.keys(tableAt(config, path)).length > 0 || (path.at(-1) === "tls" && valueAt(config, path)),
      )
      .map((path) => ({ path, value: undefined })),
  ];
}

/** Repeats, under their new plugin's name, the image settings that 2.x would drop from a file of version 2. */
function unmigrated(passed: readonly Setting[], config: Table, release: Version): Setting[] {
  if (configVersionOf(config) > 2 || !atLeast(release, 2, 0)) return [];
  const old = withSetting(config, { path: ["plugins", CRI_IMAGES], value: undefined });
  const loaded = withImageDefaults(migrated(old, 3, release));
  return passed
    .map(({ path, value }) => ({ path: path[1] === CRI ? pathIn(3, path) : [], value }))
    .filter(({ path, value }) => path[1] === CRI_IMAGES && !sameValue(valueAt(loaded, path), value))
    .filter((setting) => concerns(setting, release));
}

function cniSettings(folder: string, config: Table, release: Version): Setting[] {
  if (folder === "") return [];
  const [one, list] = [criPath(config, "cni", "bin_dir"), criPath(config, "cni", "bin_dirs")];
  if (configVersionOf(config) < 3 || !atLeast(release, 2, 1)) return [{ path: one, value: folder }];
  // The two keys exclude each other.
  const folders = stringsAt(config, list);
  return [
    { path: one, value: undefined },
    { path: list, value: folders.includes(folder) ? folders : [folder, ...folders] },
  ];
}

/** Sets the cgroup driver. Every runtime of runc's kind has to agree with the kubelet, not only the one named runc. */
function cgroupSettings({ systemdCgroup }: Containerd, config: Table): Setting[] {
  if (systemdCgroup === undefined) return [];
  const runtimes = criPath(config, "containerd", "runtimes");
  const others = Object.keys(tableAt(config, runtimes)).filter(
    (name) => name !== "runc" && stringAt(config, [...runtimes, name, "runtime_type"]) === RUNC_SHIM,
  );
  // The lower-case key belongs to a shim that is gone, and stops the plugin from loading.
  const legacy = criPath(config, "systemd_cgroup");
  return [
    ...(valueAt(config, legacy) === true ? [{ path: legacy, value: false }] : []),
    ...["runc", ...others].map((name) => ({
      path: [...runtimes, name, "options", "SystemdCgroup"],
      value: systemdCgroup,
    })),
  ];
}

function withIntegers(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withIntegers);
  if (isTable(value)) return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, withIntegers(item)]));
  return typeof value === "number" && Number.isInteger(value) ? BigInt(value) : value;
}
