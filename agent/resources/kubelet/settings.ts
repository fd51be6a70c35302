import { posix } from "node:path";
import { isTable, type KeyPath, type Setting, type Table, valueAt } from "../../../shared/containerd/tables.ts";
import { KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import type { ReadHost } from "../../host/host.ts";
import { parseYaml } from "../../system/kubernetes/formats.ts";

/** A drop-in hides those of its name in the later folders. */
const UNIT_FOLDERS = ["/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib"].map(
  (root) => `${root}/systemd/system/${KUBELET_UNIT}.d`,
);
const DEEPEST = 8;
/** In these, zero stands for the kubelet's default. Elsewhere it is a value, as for `readOnlyPort`. */
const ZERO_IS_DEFAULT = [
  ...["port", "maxPods", "maxOpenFiles", "nodeLeaseDurationSeconds", "registryBurst", "eventBurst", "kubeAPIBurst"],
  "logging.flushFrequency",
];
const NANOSECONDS = { ns: 1, us: 1e3, µs: 1e3, ms: 1e6, s: 1e9, m: 60e9, h: 3600e9 };
const MULTIPLES = {
  ...{ "": 1, n: 1e-9, u: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15, E: 1e18 },
  ...{ Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40, Pi: 2 ** 50, Ei: 2 ** 60 },
};

/** A file that adds to the kubelet's unit or to its configuration. */
export interface DropIn<Content> {
  readonly path: string;
  readonly content: Content;
}

/** Reads the unit's drop-ins, in the order in which systemd does. */
export async function unitDropIns(host: ReadHost): Promise<DropIn<string>[]> {
  const paths = new Map<string, string>();
  for (const folder of UNIT_FOLDERS.toReversed()) {
    for (const name of await host.list(folder)) if (/^[^.].*\.conf$/.test(name)) paths.set(name, `${folder}/${name}`);
  }
  const ordered = [...paths].sort(([a], [b]) => (a < b ? -1 : 1));
  return Promise.all(ordered.map(async ([, path]) => ({ path, content: await textOf(path, host) })));
}

/** Whether a drop-in of the unit sets the kubelet's command line. */
export function setsCommandLine({ content }: DropIn<string>): boolean {
  return /^\s*ExecStart\s*=/m.test(content);
}

/** Reads the files that drop-ins take variables from, such as /etc/default/kubelet. */
export function environmentFiles(dropIns: readonly DropIn<string>[], host: ReadHost): Promise<DropIn<string>[]> {
  const paths = dropIns.flatMap(({ content }) => [...content.matchAll(/^\s*EnvironmentFile\s*=\s*-?(\/\S+)/gm)]);
  return Promise.all(paths.map(async ([, path = ""]) => ({ path, content: await textOf(path, host) })));
}

/** Reads the files of --config-dir, in the order in which the kubelet merges them. */
export async function configDropIns(folder: string | undefined, host: ReadHost, depth = 0): Promise<DropIn<Table>[]> {
  if (!folder?.startsWith("/") || depth > DEEPEST) return [];
  const found: DropIn<Table>[] = [];
  for (const name of await host.list(folder)) {
    const path = `${folder.replace(/\/+$/, "")}/${name}`;
    if ((await host.stat(path))?.type === "directory") found.push(...(await configDropIns(path, host, depth + 1)));
    else if (name.endsWith(".conf")) {
      // With a file that does not parse, the kubelet does not start, and says why.
      const [content] = await parseYaml(await textOf(path, host)).catch(() => []);
      if (isTable(content)) found.push({ path, content });
    }
  }
  return found;
}

/** Finds the drop-in that has the last word on a field. A null takes away all that is below it. */
export function lastToSet(dropIns: readonly DropIn<Table>[], field: KeyPath): DropIn<Table> | undefined {
  return dropIns.findLast(
    ({ content }) =>
      valueAt(content, field) !== undefined ||
      field.some((_, end) => valueAt(content, field.slice(0, end + 1)) === null),
  );
}

async function textOf(path: string, host: ReadHost): Promise<string> {
  return ((await host.stat(path))?.type === "file" && (await host.readText(path))) || "";
}

/** Whether a value from /configz is what the kubelet makes of a setting in a file in `folder`. */
export function isInEffect({ path, value }: Setting, running: unknown, folder: string): boolean {
  const name = path.join(".");
  if (value === 0 && ZERO_IS_DEFAULT.includes(name)) return true;
  if (name === "podPidsLimit" && Number(value) < 0) return running === -1;
  return (typeof value === "string" && running === posix.resolve(folder, value)) || means(value, running);
}

function means(planned: unknown, running: unknown): boolean {
  // These ask for the default, whatever it is.
  if (planned === null || planned === "" || (typeof planned === "string" && /^0+[a-z]+$/.test(planned))) return true;
  if (Array.isArray(planned)) {
    if (planned.length === 0) return true;
    return (
      Array.isArray(running) && running.length === planned.length && planned.every((one, at) => means(one, running[at]))
    );
  }
  if (isTable(planned)) {
    return Object.entries(planned).every(([key, value]) => means(value, isTable(running) ? running[key] : undefined));
  }
  if (running === undefined) return !planned; // Go leaves out false and zero
  if (planned === running || (planned === "0" && duration(running) !== undefined)) return true;
  return [duration, quantity].some((parse) => isClose(parse(planned), parse(running)));
}

function isClose(one?: number, other?: number): boolean {
  return one !== undefined && other !== undefined && Math.abs(one - other) <= Math.abs(one) * 1e-12;
}

function duration(value: unknown): number | undefined {
  if (typeof value !== "string") return typeof value === "number" ? value : undefined;
  const parts = [...value.matchAll(/([\d.]+)(ns|us|µs|ms|s|m|h)/g)];
  if (parts.length === 0 || parts.map(([part]) => part).join("") !== value.replace(/^[+-]/, "")) return undefined;
  const sum = parts.reduce((total, [, count, unit]) => total + Number(count) * NANOSECONDS[unit as "s"], 0);
  return value.startsWith("-") ? -sum : sum;
}

function quantity(value: unknown): number | undefined {
  if (typeof value !== "string") return typeof value === "number" ? value : undefined;
  const [, count, suffix] = /^([+-]?[\d.]+(?:[eE][+-]?\d+)?)([KMGTPE]i|[numkMGTPE]?)$/.exec(value) ?? [];
  return count === undefined ? undefined : Number(count) * MULTIPLES[suffix as "k"];
}
