import { KkError } from "../errors.ts";
import { atLeast, bareVersion, type Version } from "../values/version.ts";
import { CRI, CRI_IMAGES, CRI_RUNTIME } from "./names.ts";
import { type KeyPath, stringsAt, type Table, tableAt, valueAt, withSetting } from "./tables.ts";

/** The plugins of each type. A file of version 1 names a plugin without its type. */
const PLUGIN_TYPES: Readonly<Record<string, readonly string[]>> = {
  "grpc.v1": ["cri"],
  "gc.v1": ["scheduler"],
  "internal.v1": ["opt", "restart", "tracing"],
  "metadata.v1": ["bolt"],
  "monitor.v1": ["cgroups"],
  "runtime.v1": ["linux"],
  "runtime.v2": ["task"],
  "service.v1": ["diff-service", "tasks-service"],
  "snapshotter.v1": ["aufs", "btrfs", "devmapper", "native", "overlayfs", "zfs"],
  "tracing.processor.v1": ["otlp"],
};

/** The image settings that containerd's migration from version 2 always carries over. */
export const MIGRATED_IMAGE_KEYS = [
  "registry",
  "image_decryption",
  "image_pull_progress_timeout",
  "image_pull_with_sync_fs",
  "max_concurrent_downloads",
  "stats_collect_period",
];
const IMAGE_KEYS = [...MIGRATED_IMAGE_KEYS, "use_local_image_pull", "concurrent_layer_fetch_buffer"];
export const IMAGE_KEYS_UNDER_CONTAINERD = ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"];
export const STREAMING_KEY = /^(disable_tcp_service|stream_.+|enable_tls_streaming|x509_key_pair_streaming)$/;

const inServer = (table: string, keys: readonly string[]): [KeyPath, KeyPath][] =>
  keys.map((key) => [
    [table, key],
    ["plugins", `io.containerd.server.v1.${table}`, key],
  ]);

/** Version 4 makes plugins of the sockets. Each pair is a setting's old place and its new one. */
const SERVER_KEYS: readonly [KeyPath, KeyPath][] = [
  ...["grpc", "ttrpc", "debug"].flatMap((table) => inServer(table, ["address", "uid", "gid"])),
  ...inServer("grpc", ["max_recv_message_size", "max_send_message_size"]),
  ...["address", "tls_ca", "tls_cert", "tls_key", "tls_common_name"].map((key): [KeyPath, KeyPath] => [
    ["grpc", `tcp_${key}`],
    ["plugins", "io.containerd.server.v1.grpc-tcp", key],
  ]),
  ...inServer("metrics", ["address"]),
  [
    ["metrics", "grpc_histogram"],
    ["plugins", "io.containerd.metrics.v1.grpc-prometheus", "grpc_histogram"],
  ],
];

export function configVersionOf(config: Table): number {
  return Number(config.version ?? 1);
}

/** The version of config.toml that a release works in, and prints. */
export function newestVersion(release: Version): number {
  return atLeast(release, 2, 3) ? 4 : atLeast(release, 2, 0) ? 3 : 2;
}

/** The configuration in a version from 2 on that the release reads. An empty one starts as the release's default does. */
export function modernised(config: Table, release: Version): Table {
  const version = configVersionOf(config);
  const newest = newestVersion(release);
  if (version === 4 && newest === 3) return withServerKeys(config, 3);
  if (!(version <= newest)) {
    throw new KkError({
      code: "host-unsupported",
      message: `config.toml is version ${version}, which containerd ${bareVersion(release)} cannot read`,
      remedy: "Use a newer containerd, or move the file away.",
    });
  }
  if (version >= 2) return config;
  if (Object.keys(config).length === 0) {
    return { version: BigInt(newest), ...(atLeast(release, 2, 2) && { imports: ["/etc/containerd/conf.d/*.toml"] }) };
  }
  const converted: Table = { ...config, version: 2n };
  for (const list of ["disabled_plugins", "required_plugins"].filter((key) => key in config)) {
    converted[list] = stringsAt(config, [list]).map(fullPluginName);
  }
  const plugins = Object.entries(tableAt(config, ["plugins"])).map(([name, table]) => [fullPluginName(name), table]);
  return plugins.length > 0 ? { ...converted, plugins: Object.fromEntries(plugins) } : converted;
}

/** Converts version 3 to 4, or back. */
export function withServerKeys(config: Table, version: 3 | 4): Table {
  return SERVER_KEYS.map((pair) => (version === 4 ? pair : (pair.toReversed() as typeof pair)))
    .flatMap(([from, to]) => {
      // An empty value meant the default.
      const value = valueAt(config, from);
      return [{ path: from, value: undefined }, ...(value ? [{ path: to, value }] : [])];
    })
    .reduce(withSetting, { ...config, version: BigInt(version) });
}

/** Where a setting of version 2 stands in a file of the given version. */
export function pathIn(version: number, path: KeyPath): KeyPath {
  const moved = version >= 4 && SERVER_KEYS.find(([old]) => old.join() === path.join());
  if (moved) return moved[1];
  const [top, plugin, ...keys] = path;
  const [key = "", inner = ""] = keys;
  if (version < 3 || top !== "plugins" || plugin !== CRI || STREAMING_KEY.test(key)) return path;
  if (key === "sandbox_image") return [top, CRI_IMAGES, "pinned_images", "sandbox"];
  if (IMAGE_KEYS.includes(key)) return [top, CRI_IMAGES, ...keys];
  if (key === "containerd" && IMAGE_KEYS_UNDER_CONTAINERD.includes(inner)) return [top, CRI_IMAGES, inner];
  return [top, CRI_RUNTIME, ...keys.map((name) => (name === "sandbox_mode" ? "sandboxer" : name))];
}

function fullPluginName(name: string): string {
  if (name.includes(".")) return name;
  const type = Object.entries(PLUGIN_TYPES).find(([, names]) => names.includes(name))?.[0];
  if (type) return `io.containerd.${type}.${name}`;
  throw new KkError({
    code: "host-unsupported",
    message: `config.toml is version 1 and names the plugin "${name}", which kkctl does not know`,
    remedy: "Convert the file to version 2, with each plugin's full name.",
  });
}
