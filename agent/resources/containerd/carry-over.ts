import { posix } from "node:path";
import { renderHostsToml } from "../../../shared/containerd/hosts-toml.ts";
import { inlineRoutes } from "../../../shared/containerd/inline-mirrors.ts";
import { DEFAULT_FOLDER, HOSTS_FOLDER } from "../../../shared/containerd/names.ts";
import { criPath } from "../../../shared/containerd/settings.ts";
import { stringAt, type Table } from "../../../shared/containerd/tables.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Version } from "../../../shared/values/version.ts";
import type { Host } from "../../host/host.ts";

/** A file to write or a link to make, so that a registry setting of the node's own stays in force. */
export type Carried = { readonly path: string } & ({ readonly text: string } | { readonly target: string });

/** The folders in which a configuration looks for hosts.toml files. */
export function hostsFoldersOf(config: Table): string[] {
  const list = stringAt(config, criPath(config, "registry", "config_path"));
  return list.split(":").flatMap((folder) => (folder.startsWith("/") ? [posix.resolve(folder)] : []));
}

/** containerd prefers this spelling of a folder's name to `host:port`. */
export function portlessName(registry: string): string {
  return registry.replace(/:(\d+)$/, "_$1_");
}

/** For each registry that the plan leaves alone: its inline mirrors and TLS, or its folder outside certs.d. */
export async function carryOver(
  host: Host,
  configs: readonly Table[],
  planned: readonly string[],
  release: Version,
): Promise<Carried[]> {
  const taken = new Set([...planned, ...planned.map(portlessName)]);
  const carried: Carried[] = [];
  for (const config of configs) {
    for (const [name, entries] of inlineRoutes(config)) {
      const path = `${HOSTS_FOLDER}/${name}/hosts.toml`;
      if (taken.has(name) || (await host.stat(path))) continue;
      taken.add(name);
      const text = renderHostsToml(entries, { release, thenUpstream: name === DEFAULT_FOLDER });
      carried.push({ path, text: `# Moved here from config.toml by kkctl.\n${text}` });
    }
    for (const folder of hostsFoldersOf(config).filter((other) => other !== HOSTS_FOLDER)) {
      for (const name of await host.list(folder)) {
        const path = `${HOSTS_FOLDER}/${name}`;
        if (taken.has(name) || (await host.stat(path)) || !(await host.stat(`${folder}/${name}`))) continue;
        taken.add(name);
        carried.push({ path, target: `${folder}/${name}` });
      }
    }
  }
  return carried;
}

export async function refuseShadows(host: Host, planned: readonly string[]): Promise<void> {
  const folders = await host.list(HOSTS_FOLDER);
  const hidden = planned.find((name) => portlessName(name) !== name && folders.includes(portlessName(name)));
  if (hidden === undefined) return;
  throw new KkError({
    code: "host-unsupported",
    message: `containerd would read ${HOSTS_FOLDER}/${portlessName(hidden)} in place of the plan's settings for ${hidden}`,
    remedy: "Remove that folder from the node.",
  });
}
