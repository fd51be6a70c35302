import { isTable, type KeyPath, type Table, valueAt } from "../../../shared/containerd/tables.ts";
import { KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import type { Host } from "../../host/host.ts";
import { parseYaml } from "../../kubernetes/yaml.ts";

/** A drop-in hides those of its name in the later folders. */
const UNIT_FOLDERS = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map(
  (root) => `${root}/systemd/system/${KUBELET_UNIT}.d`,
);
const DEEPEST = 8;

export interface DropIn<Content> {
  readonly path: string;
  readonly content: Content;
}

/** The unit's drop-ins, in the order in which systemd reads them. */
export async function unitDropIns(host: Host): Promise<DropIn<string>[]> {
  const paths = new Map<string, string>();
  for (const folder of UNIT_FOLDERS.toReversed()) {
    for (const name of await host.list(folder)) if (/^[^.].*\.conf$/.test(name)) paths.set(name, `${folder}/${name}`);
  }
  const ordered = [...paths].sort(([a], [b]) => (a < b ? -1 : 1));
  return Promise.all(ordered.map(async ([, path]) => ({ path, content: await textOf(path, host) })));
}

export function setsCommandLine({ content }: DropIn<string>): boolean {
  return /^\s*ExecStart\s*=/m.test(content);
}

/** The files that drop-ins take variables from, such as /etc/default/kubelet. */
export function environmentFiles(dropIns: readonly DropIn<string>[], host: Host): Promise<DropIn<string>[]> {
  const paths = dropIns.flatMap(({ content }) => [...content.matchAll(/^\s*EnvironmentFile\s*=\s*-?(\/\S+)/gm)]);
  return Promise.all(paths.map(async ([, path = ""]) => ({ path, content: await textOf(path, host) })));
}

/** The files of --config-dir, in the order in which the kubelet merges them. */
export async function configDropIns(folder: string | undefined, host: Host, depth = 0): Promise<DropIn<Table>[]> {
  if (!folder?.startsWith("/") || depth > DEEPEST) return [];
  const found: DropIn<Table>[] = [];
  for (const name of await host.list(folder)) {
    const path = `${folder.replace(/\/+$/, "")}/${name}`;
    if ((await host.stat(path))?.type === "directory") found.push(...(await configDropIns(path, host, depth + 1)));
    else if (name.endsWith(".conf")) {
      // With one that does not parse, the kubelet does not start, and says why.
      const [content] = await parseYaml(await textOf(path, host)).catch(() => []);
      if (isTable(content)) found.push({ path, content });
    }
  }
  return found;
}

/** The drop-in that has the last word on a field. A null takes away all that is below it. */
export function lastToSet(dropIns: readonly DropIn<Table>[], field: KeyPath): DropIn<Table> | undefined {
  return dropIns.findLast(
    ({ content }) =>
      valueAt(content, field) !== undefined ||
      field.some((_, end) => valueAt(content, field.slice(0, end + 1)) === null),
  );
}

async function textOf(path: string, host: Host): Promise<string> {
  return ((await host.stat(path))?.type === "file" && (await host.readText(path))) || "";
}
