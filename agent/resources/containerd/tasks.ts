import { posix } from "node:path";
import { CONTAINERD_SOCKET } from "../../../shared/containerd/names.ts";
import { stringAt, type Table } from "../../../shared/containerd/tables.ts";
import type { Host } from "../../host/host.ts";
import { processIds } from "../../host/processes.ts";
import type { Unit } from "./unit.ts";

const TASKS = "io.containerd.runtime.v2.task";
const USUAL: Folders = { root: "/var/lib/containerd", state: "/run/containerd" };

/** Where containerd keeps its records: `root` outlasts a boot, and `state` does not. */
export type Folders = Readonly<Record<"root" | "state", string>>;

/** A container that runs, with the folders of the containerd that started it. */
export interface Task extends Folders {
  readonly namespace: string;
  readonly id: string;
  readonly ofSecondSeries: boolean;
  /** The path of its shim's program. */
  readonly shim?: string;
}

/** Found through their shims, as the files may no longer say which folders containerd was started with. */
export async function runningTasks(host: Host): Promise<Task[]> {
  const tasks: Task[] = [];
  for (const state of await stateFolders(host)) {
    for (const namespace of await host.list(`${state}/${TASKS}`)) {
      for (const id of await host.list(`${state}/${TASKS}/${namespace}`)) {
        const bundle = `${state}/${TASKS}/${namespace}/${id}`;
        const root = folderOf(await host.readLink(`${bundle}/work`));
        if (root === undefined) continue;
        const [files, shim] = await Promise.all([host.list(bundle), host.readText(`${bundle}/shim-binary-path`)]);
        // 1.x finds a container's shim by a file that 2.x no longer writes.
        const ofSecondSeries = files.includes("bootstrap.json") && !files.includes("address");
        tasks.push({ namespace, id, ofSecondSeries, shim, state, root: await host.realPath(root) });
      }
    }
  }
  return tasks;
}

/** A shim works in its container's bundle. Those of Docker's private containerd, or of k3s, name another socket. */
async function stateFolders(host: Host): Promise<Set<string>> {
  const folders = new Set<string>();
  for (const pid of await processIds(host)) {
    const folder = folderOf(await host.readLink(`/proc/${pid}/cwd`).catch(() => undefined));
    if (folder === undefined || folders.has(folder)) continue;
    const argv = (await host.readText(`/proc/${pid}/cmdline`).catch(() => undefined)) ?? "";
    if (argv.split("\0").some((word) => word.replace(/^\/var/, "") === CONTAINERD_SOCKET)) folders.add(folder);
  }
  return folders;
}

function folderOf(bundle: string | undefined): string | undefined {
  return bundle?.includes(`/${TASKS}/`) ? bundle.split(`/${TASKS}/`)[0] : undefined;
}

export interface Move {
  readonly folder: keyof Folders;
  readonly from: string;
  readonly to: string;
  /** Those of which containerd would then have no record. */
  readonly lost: readonly Task[];
}

/** What would move from under these tasks if the unit started on these files, of which later ones win. */
export async function moveUnder(
  tasks: readonly Task[],
  configs: readonly Table[],
  { flags }: Unit,
  host: Host,
): Promise<Move | undefined> {
  for (const folder of ["root", "state"] as const) {
    const named = flags[folder] ?? configs.map((config) => stringAt(config, [folder])).findLast(Boolean);
    const to = await host.realPath(posix.resolve("/", named ?? USUAL[folder]));
    const lost = tasks.filter((task) => task[folder] !== to);
    if (lost[0]) return { folder, from: lost[0][folder], to, lost };
  }
  return undefined;
}
