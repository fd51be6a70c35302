import { posix } from "node:path";
import type { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { CONTAINERD_SOCKET } from "../../../shared/containerd/names.ts";
import { stringAt, type Table } from "../../../shared/containerd/tables.ts";
import { parseToml } from "../../../shared/containerd/toml.ts";
import { modernised } from "../../../shared/containerd/versions.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { compareVersions, parseVersion } from "../../../shared/values/version.ts";
import { someOf } from "../../../shared/words.ts";
import type { ReadHost } from "../../host/host.ts";
import { decodeStep, type LedgerEntry, type SavedFile } from "../../state/records.ts";
import { configuredUnit, installedContainerd, readUnit, type Unit, versionOf } from "../../system/containerd.ts";
import { processIds } from "../../system/processes.ts";
import { unpackedFiles } from "../archive/index.ts";
import { containersEndedBy } from "../harbor/containers.ts";
import { readPackageRecord } from "../packages/index.ts";
import type { NodeView } from "../resource.ts";
import { readImports } from "./config-files.ts";

const POD_NAMESPACE = "k8s.io";
const PACKAGED_BINARY = "/usr/bin/containerd";
const PACKAGE_NAME = /^containerd(\.io)?$/;
const V1 = /^(\d+:)?1\./;
/** Go keeps the module's path in the program. */
const V2_MODULE = "github.com/containerd/containerd/v2/";
const TASKS = "io.containerd.runtime.v2.task";
const USUAL: Folders = { root: "/var/lib/containerd", state: "/run/containerd" };

// containerd 1.x cannot talk to the shims of 2.x. When it starts, it takes their containers for leaked ones, and kills
// or forgets them. Any release forgets a container whose shim's program or whose folders are no longer where they
// were. Nothing here can be put right afterwards, so it is all judged before the first file changes.

/** Throws if these steps would leave the node with no containerd that can take over its running containers. */
export async function refuseLossBySteps(steps: readonly Step[], node: NodeView): Promise<void> {
  const { host, ledger } = node;
  if (host.confined) return;
  const planned = steps.flatMap(({ kind }) => (kind.case === "containerd" ? [kind.value] : []))[0];
  const unmanaged = steps.flatMap(({ id, kind }) => (kind.case === "release" && ledger.get(id)) || []);
  const saved = unmanaged
    .filter((entry) => unpacksContainerd(entry) || decodeStep(entry.step).kind.case === "containerd")
    .flatMap(({ files }) => files);
  const pinned = steps.some(
    ({ kind }) =>
      kind.case === "packages" &&
      kind.value.packages.some(({ name, version }) => PACKAGE_NAME.test(name) && V1.test(version)),
  );
  const runsPackage = !ledger.entries().some(unpacksContainerd) || saved.some(isBinary);
  const namesV1 = planned?.version ? V1.test(planned.version) : pinned && runsPackage;
  const purges = await purgesPackage(steps, node);

  if (namesV1 || purges || saved.length > 0) {
    const endsPods = steps.some(({ kind }) => kind.case === "kubernetesReset");
    const ended = await containersEndedBy(steps, host);
    const tasks = (await runningTasks(host)).filter((task) => !(endsPods && isPod(task)) && !ended.includes(task.id));
    if (namesV1) refuseDowngradeToV1(tasks);
    if (purges) {
      const cause = "--purge would remove containerd's package, which loses the containers that it started";
      refuseLoss(
        tasks.filter(({ shim }) => !shim?.startsWith("/usr/local/")),
        cause,
        "Leave out --purge",
      );
    }
    // Where no containerd is to remain, pods are given up with the cluster that they belong to.
    await refuseRestoring(saved, tasks, node, (task) => planned !== undefined || !isPod(task));
  }
  if (planned?.version) await refuseUnreadableConfig(planned.version, host);
}

/** Throws if a revert that puts these files back, oldest first, would lose running containers. */
export async function refuseLossByRevert(saved: readonly SavedFile[], node: NodeView): Promise<void> {
  if (node.host.confined || !saved.some((file) => isBinary(file) || file.path.endsWith(".toml"))) return;
  // A first installation that failed is undone whole.
  await refuseRestoring(saved, await runningTasks(node.host), node, () => false);
}

async function purgesPackage(steps: readonly Step[], { host, ledger }: NodeView): Promise<boolean> {
  const names = steps
    .flatMap(({ id, kind }) => (kind.case === "release" && kind.value.purge && ledger.get(id)) || [])
    .map(({ step }) => decodeStep(step).kind)
    .flatMap((kind) => (kind.case === "packages" ? kind.value.packages : []))
    .flatMap(({ name }) => (PACKAGE_NAME.test(name) ? [name] : []));
  const { installed = {} } = names.length > 0 ? await readPackageRecord(host) : {};
  return names.some((name) => name in installed);
}

/**
 * Throws if, once these files are as they were, the node would lose one of the tasks. `matters` picks those that count
 * if it then has no containerd.
 */
async function refuseRestoring(
  saved: readonly SavedFile[],
  tasks: readonly Task[],
  node: NodeView,
  matters: (task: Task) => boolean,
): Promise<void> {
  if (tasks.length === 0) return;
  const binary = saved.find(isBinary);
  if (binary) {
    const next = await majorVersionAfter(binary, node);
    if (next === "1.x") refuseDowngradeToV1(tasks);
    const orphaned = tasks.filter(({ shim }) => saved.find(({ path }) => path === shim)?.was === "absent");
    const cause = "kkctl's containerd would be removed, which loses the containers that it started";
    refuseLoss(next ? orphaned : orphaned.filter(matters), cause, "Keep kkctl's containerd");
    if (!next) return;
  }
  await refuseMoveBack(saved, tasks, node);
}

async function refuseMoveBack(saved: readonly SavedFile[], tasks: readonly Task[], node: NodeView): Promise<void> {
  const { host, blobs } = node;
  const unit = await readUnit(host);
  const [path, real] = [unit.configPath, await host.realPath(unit.configPath)];
  const earlier = saved.find((file) => file.path === path || file.path === real);
  if (!earlier || earlier.was === "link") return;
  let text = "";
  if (earlier.was === "file") {
    const { content, digest } = earlier;
    text = String(content === undefined ? await buffer(blobs.read(digest)) : Buffer.from(content, "base64"));
  }
  const main = { path, config: parseToml(text, path) };
  const configs = [main, ...(await readImports(host, main))].map(({ config }) => config);
  const move = await folderMove(tasks, configs, unit, host);
  if (!move) return;
  const cause = `containerd would go back from ${move.from} to ${move.to}, which loses the containers that run`;
  refuseLoss(move.lost, cause, "Keep containerd's settings in the plan");
}

function isPod({ namespace }: Task): boolean {
  return namespace === POD_NAMESPACE;
}

function refuseDowngradeToV1(tasks: readonly Task[]): void {
  refuseLoss(
    tasks.filter(({ startedByV2 }) => startedByV2),
    "the node would go back to containerd 1.x, which kills or loses the containers that 2.x started",
    "Stay on 2.x",
  );
}

/** Whether the entry is that of an upstream release. A program that was there already is only in the archive's list. */
function unpacksContainerd({ step, files, memo }: LedgerEntry): boolean {
  return decodeStep(step).kind.case === "archive" && [...files, ...unpackedFiles(memo)].some(isBinary);
}

function isBinary({ path }: { readonly path: string }): boolean {
  // A saved path has its folders' links followed, so only its end is certain.
  return path.endsWith("/bin/containerd");
}

/** Gives the major version of the containerd that runs once kkctl's has given way, or undefined if there is none. */
async function majorVersionAfter(saved: SavedFile, { host, blobs }: NodeView): Promise<"1.x" | "2.x" | undefined> {
  if (saved.was === "file" && saved.content === undefined) {
    return (await holds(blobs.read(saved.digest), V2_MODULE)) ? "2.x" : "1.x";
  }
  const program = saved.was === "link" ? posix.resolve(posix.dirname(saved.path), saved.target) : PACKAGED_BINARY;
  const version = await versionOf(host, (await host.stat(program)) && program);
  return version === undefined ? undefined : V1.test(version) ? "1.x" : "2.x";
}

/** A saved copy cannot be run to ask for its version. */
async function holds(content: Readable, text: string): Promise<boolean> {
  let tail = Buffer.alloc(0);
  for await (const chunk of content) {
    const window = Buffer.concat([tail, chunk]);
    if (window.includes(text)) return true;
    tail = window.subarray(-text.length);
  }
  return false;
}

function refuseLoss(lost: readonly Task[], cause: string, stay: string): void {
  if (lost.length === 0) return;
  const names = someOf(lost.map(({ namespace, id }) => `${namespace}/${id.slice(0, 12)}`));
  const remedy = lost.some(isPod)
    ? `${stay}, as a cluster's node runs pods even when drained. To change it, reset the cluster and build it again.`
    : `${stay}, or stop those containers and run the command again: with \`docker stop\` if they are Docker's, ` +
      "else with `ctr --namespace NAMESPACE tasks delete --force ID`.";
  throw new KkError({ code: "change-refused", message: `${cause}: ${names}`, remedy });
}

/** The step that writes the file would find this too, but only after the programs had been replaced. */
async function refuseUnreadableConfig(version: string, host: ReadHost): Promise<void> {
  const unit = await configuredUnit(host);
  const [present, wanted] = [await installedContainerd(host, unit), parseVersion(version)];
  if (!present || compareVersions(wanted, parseVersion(present.version)) >= 0) return;
  modernised(parseToml((await host.readText(unit.configPath)) ?? "", unit.configPath), wanted);
}

/** Where containerd keeps its records: `root` outlasts a boot, and `state` does not. */
export type Folders = Readonly<Record<"root" | "state", string>>;

/** A container that runs, with the folders of the containerd that started it. */
export interface Task extends Folders {
  readonly namespace: string;
  readonly id: string;
  readonly startedByV2: boolean;
  /** The path of its shim's program. */
  readonly shim?: string;
}

/**
 * Lists the running containers by their shims, as the files may no longer say which folders containerd started with.
 */
export async function runningTasks(host: ReadHost): Promise<Task[]> {
  const tasks: Task[] = [];
  for (const state of await stateFolders(host)) {
    for (const namespace of await host.list(`${state}/${TASKS}`)) {
      for (const id of await host.list(`${state}/${TASKS}/${namespace}`)) {
        const bundle = `${state}/${TASKS}/${namespace}/${id}`;
        const root = folderOf(await host.readLink(`${bundle}/work`));
        if (root === undefined) continue;
        const [files, shim] = await Promise.all([host.list(bundle), host.readText(`${bundle}/shim-binary-path`)]);
        // 1.x finds a container's shim by a file that 2.x no longer writes.
        const startedByV2 = files.includes("bootstrap.json") && !files.includes("address");
        tasks.push({ namespace, id, startedByV2, shim, state, root: await host.realPath(root) });
      }
    }
  }
  return tasks;
}

/** A shim works in its container's bundle. Those of Docker's private containerd, or of k3s, name another socket. */
async function stateFolders(host: ReadHost): Promise<Set<string>> {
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

/** A change of one of containerd's folders. */
export interface Move {
  readonly folder: keyof Folders;
  readonly from: string;
  readonly to: string;
  /** The containers of which containerd would then have no record. */
  readonly lost: readonly Task[];
}

/** Finds the folder that would move from under these tasks if the unit started on these files. Later files win. */
export async function folderMove(
  tasks: readonly Task[],
  configs: readonly Table[],
  { flags }: Unit,
  host: ReadHost,
): Promise<Move | undefined> {
  for (const folder of ["root", "state"] as const) {
    const named = flags[folder] ?? configs.map((config) => stringAt(config, [folder])).findLast(Boolean);
    const to = await host.realPath(posix.resolve("/", named ?? USUAL[folder]));
    const lost = tasks.filter((task) => task[folder] !== to);
    if (lost[0]) return { folder, from: lost[0][folder], to, lost };
  }
  return undefined;
}
