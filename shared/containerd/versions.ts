import { KkError } from "../errors.ts";
import { atLeast, bareVersion, type Version } from "../values/version.ts";
import { CRI, CRI_IMAGES, CRI_RUNTIME } from "./names.ts";
import { type KeyPath, stringsAt, type Table, tableAt } from "./tables.ts";

/** Version 1 names a plugin without its type. */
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

const IMAGE_KEYS = [
  "registry",
  "image_decryption",
  "image_pull_progress_timeout",
  "image_pull_with_sync_fs",
  "max_concurrent_downloads",
  "stats_collect_period",
  "use_local_image_pull",
];
const IMAGE_KEYS_UNDER_CONTAINERD = ["snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers"];
const STREAMING_KEY = /^(disable_tcp_service|stream_.+|enable_tls_streaming|x509_key_pair_streaming)$/;
const SERVER_KEY = /^(grpc|ttrpc|metrics)\.|^debug\.(address|uid|gid)$/;

export function configVersionOf(config: Table): number {
  return Number(config.version ?? 1);
}

/** The configuration in version 2 or later, as it is or converted. An empty one gets the release's usual version. */
export function modernised(config: Table, release: Version): Table {
  const version = configVersionOf(config);
  const newest = atLeast(release, 2, 3) ? 4 : atLeast(release, 2, 0) ? 3 : 2;
  if (!(version <= newest)) {
    throw new KkError({
      code: "host-unsupported",
      message: `config.toml is version ${version}, which containerd ${bareVersion(release)} cannot read`,
      remedy: "Use a newer containerd, or move the file away.",
    });
  }
  if (version >= 2) return config;
  if (Object.keys(config).length === 0) return { version: BigInt(Math.min(newest, 3)) };
  const converted: Table = { ...config, version: 2n };
  for (const list of ["disabled_plugins", "required_plugins"].filter((key) => key in config)) {
    converted[list] = stringsAt(config, [list]).map(fullPluginName);
  }
  const plugins = Object.entries(tableAt(config, ["plugins"])).map(([name, table]) => [fullPluginName(name), table]);
  return plugins.length > 0 ? { ...converted, plugins: Object.fromEntries(plugins) } : converted;
}

/** Where a setting of version 2 stands in a file of the given version. */
export function pathIn(version: number, path: KeyPath): KeyPath {
  if (version >= 4 && SERVER_KEY.test(path.join("."))) {
    throw new KkError({
      code: "host-unsupported",
      message: `the node's config.toml is version 4, which has no ${path.join(".")}`,
      remedy: 'In `containerd.config`, give it under the matching "io.containerd.server.v1" plugin.',
    });
  }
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
