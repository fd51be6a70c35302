import type { Containerd } from "../gen/kkctl/v1/runtime_steps_pb.ts";
import { atLeast, type Version } from "../values/version.ts";
import { CRI, CRI_IMAGES, CRI_RUNTIME, HOSTS_FOLDER } from "./names.ts";
import {
  isTable,
  type KeyPath,
  leavesOf,
  type Setting,
  stringAt,
  stringsAt,
  type Table,
  tableAt,
  valueAt,
  withSetting,
} from "./tables.ts";
import { configVersionOf, pathIn } from "./versions.ts";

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
  return [...own, ...passed, ...cgroupSettings(spec, passed.reduce(withSetting, config))];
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

/** Every runtime of runc's kind has to agree with the kubelet, not only the one named runc. */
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
