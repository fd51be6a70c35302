/** The flags of dockerd whose names are not those of their keys in daemon.json. */
const KEY_OF_FLAG: Readonly<Record<string, string>> = {
  "add-runtime": "runtimes",
  "authorization-plugin": "authorization-plugins",
  "default-address-pool": "default-address-pools",
  "default-network-opt": "default-network-opts",
  "default-ulimit": "default-ulimits",
  "dns-opt": "dns-opts",
  "exec-opt": "exec-opts",
  feature: "features",
  graph: "data-root",
  host: "hosts",
  "insecure-registry": "insecure-registries",
  label: "labels",
  "log-opt": "log-opts",
  "registry-mirror": "registry-mirrors",
  "storage-opt": "storage-opts",
  b: "bridge",
  D: "debug",
  G: "group",
  g: "data-root",
  H: "hosts",
  l: "log-level",
  p: "pidfile",
  s: "storage-driver",
};

/** A flag as it was written, and every value that it was given. */
export interface DaemonFlag {
  readonly name: string;
  readonly values: readonly string[];
}

/** dockerd's flags, by the key of daemon.json that each stands for. dockerd does not start with both. */
export function daemonFlags(argv: readonly string[]): Map<string, DaemonFlag> {
  const flags = new Map<string, DaemonFlag>();
  for (const [at, word] of argv.entries()) {
    const [, name, bare = "", attached] = /^(--?([a-zA-Z][\w-]*))(?:=(.*))?$/s.exec(word) ?? [];
    if (!name) continue;
    const next = argv[at + 1] ?? "";
    const value = attached ?? (/^[^-$]/.test(next) ? next : "true");
    const key = KEY_OF_FLAG[bare] ?? bare;
    flags.set(key, { name, values: [...(flags.get(key)?.values ?? []), value] });
  }
  return flags;
}

/** Whether a flag says all that a key's value would. */
export function saysAlready({ values }: DaemonFlag, wanted: unknown): boolean {
  const isMapping = typeof wanted === "object" && wanted !== null && !Array.isArray(wanted);
  const items = isMapping ? Object.entries(wanted).map((pair) => pair.join("=")) : [wanted].flat().map(String);
  const plain = (value: string): string => value.replace(/\/$/, "");
  return items.every((item) => values.map(plain).includes(plain(item)));
}
