import { posix } from "node:path";
import type { Readable } from "node:stream";
import { RELEASE_STEP } from "../../../shared/containerd/names.ts";
import { parseToml } from "../../../shared/containerd/toml.ts";
import { modernised } from "../../../shared/containerd/versions.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { compareVersions, parseVersion } from "../../../shared/values/version.ts";
import { someOf } from "../../../shared/words.ts";
import type { Host } from "../../host/host.ts";
import type { Ledger } from "../../state/ledger.ts";
import type { SavedFile } from "../../state/records.ts";
import type { Storage } from "../../state/saved-files.ts";
import { installedContainerd, versionOf } from "./facts.ts";
import { parseUnit } from "./unit.ts";
import { showUnitIfChanged } from "./unit-memo.ts";

// containerd 1.x cannot talk to the shims of 2.x. When it starts, it takes their containers for leaked ones, and kills
// or forgets them. Any release forgets a container whose shim's program is no longer where it was. Nothing here can be
// put right afterwards, so it is all judged before the first file changes.

const TASKS = "/run/containerd/io.containerd.runtime.v2.task";
const POD_NAMESPACE = "k8s.io";
const PACKAGED_BINARY = "/usr/bin/containerd";
const PACKAGE_NAME = /^containerd(\.io)?$/;
const FIRST_SERIES = /^(\d+:)?1\./;
/** Go keeps the module's path in the program. */
const SECOND_SERIES_MODULE = "github.com/containerd/containerd/v2/";

type Node = Storage & { readonly ledger: Ledger };

/** Throws if these steps would leave the node with a containerd that cannot take over from the one that it has. */
export async function refuseDowngrade(steps: readonly Step[], node: Node): Promise<void> {
  const { host, ledger } = node;
  const planned = steps.flatMap(({ kind }) => (kind.case === "containerd" ? [kind.value] : []))[0];
  const installed = ledger.get(RELEASE_STEP);
  const givesUp = installed && steps.some(({ id, kind }) => id === RELEASE_STEP && kind.case === "release");
  const pinned = steps.some(
    ({ kind }) =>
      kind.case === "packages" &&
      kind.value.packages.some(({ name, version }) => PACKAGE_NAME.test(name) && FIRST_SERIES.test(version)),
  );
  const namesFirst = planned?.version ? FIRST_SERIES.test(planned.version) : pinned && (!installed || givesUp);

  if (namesFirst || givesUp) {
    const endsPods = steps.some(({ kind }) => kind.case === "kubernetesReset");
    const tasks = (await tasksOn(host)).filter(({ namespace }) => !(endsPods && namespace === POD_NAMESPACE));
    if (namesFirst) refuseFirstSeries(tasks);
    if (givesUp) await refuseRestoring(installed.files, tasks, node, { getsPackage: planned !== undefined });
  }
  if (planned?.version && !host.confined) await refuseUnreadableConfig(planned.version, host);
}

/** The same for a revert that would put these files back, of which the oldest comes first. */
export async function refuseDowngradeByRevert(saved: readonly SavedFile[], node: Storage): Promise<void> {
  if (saved.some(isBinary)) await refuseRestoring(saved, await tasksOn(node.host), node, { getsPackage: false });
}

interface Task {
  readonly namespace: string;
  readonly id: string;
  readonly ofSecondSeries: boolean;
  /** The path of its shim's program. */
  readonly shim?: string;
}

async function tasksOn(host: Host): Promise<Task[]> {
  const tasks: Task[] = [];
  for (const namespace of await host.list(TASKS)) {
    for (const id of await host.list(`${TASKS}/${namespace}`)) {
      const bundle = `${TASKS}/${namespace}/${id}`;
      const [files, shim] = await Promise.all([host.list(bundle), host.readText(`${bundle}/shim-binary-path`)]);
      // 1.x finds a container's shim by a file that 2.x no longer writes.
      const ofSecondSeries = files.includes("bootstrap.json") && !files.includes("address");
      tasks.push({ namespace, id, ofSecondSeries, shim });
    }
  }
  return tasks;
}

/** Throws if, once these files are as they were, the node's containerd would lose one of the tasks. */
async function refuseRestoring(
  saved: readonly SavedFile[],
  tasks: readonly Task[],
  node: Storage,
  { getsPackage }: { readonly getsPackage: boolean },
): Promise<void> {
  if (tasks.length === 0) return;
  const next = await seriesAfter(saved.find(isBinary), node);
  if (next === "1.x") refuseFirstSeries(tasks);
  if (next === undefined && !getsPackage) return;
  refuseLoss(
    tasks.filter(({ shim }) => saved.find(({ path }) => path === shim)?.was === "absent"),
    "the node would go to its own containerd, which loses the containers that kkctl's started",
    "Keep kkctl's containerd",
  );
}

function refuseFirstSeries(tasks: readonly Task[]): void {
  refuseLoss(
    tasks.filter(({ ofSecondSeries }) => ofSecondSeries),
    "the node would go back to containerd 1.x, which kills or loses the containers that 2.x started",
    "Stay on 2.x",
  );
}

function isBinary({ path }: SavedFile): boolean {
  // Its folders are saved with their links followed.
  return path.endsWith("/bin/containerd");
}

/** That of the containerd which runs once kkctl's has given way to what it replaced. Undefined if there is none. */
async function seriesAfter(saved: SavedFile | undefined, { host, blobs }: Storage): Promise<"1.x" | "2.x" | undefined> {
  if (saved?.was === "file" && saved.content === undefined) {
    return (await holds(blobs.read(saved.digest), SECOND_SERIES_MODULE)) ? "2.x" : "1.x";
  }
  const program = saved?.was === "link" ? posix.resolve(posix.dirname(saved.path), saved.target) : PACKAGED_BINARY;
  const version = await versionOf(host, (await host.stat(program)) && program);
  return version === undefined ? undefined : FIRST_SERIES.test(version) ? "1.x" : "2.x";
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
  const remedy = lost.some(({ namespace }) => namespace === POD_NAMESPACE)
    ? `${stay}, as a cluster's node runs pods even when drained. To change it, reset the cluster and build it again.`
    : `${stay}, or stop those containers and run the command again: with \`docker stop\` if they are Docker's, ` +
      "else with `ctr --namespace NAMESPACE tasks delete --force ID`.";
  throw new KkError({ code: "change-refused", message: `${cause}: ${names}`, remedy });
}

/** The step that writes the file would find this too, but only after the programs had been replaced. */
async function refuseUnreadableConfig(version: string, host: Host): Promise<void> {
  const unit = parseUnit(await showUnitIfChanged(host));
  const [present, wanted] = [await installedContainerd(host, unit), parseVersion(version)];
  if (!present || compareVersions(wanted, parseVersion(present.version)) >= 0) return;
  modernised(parseToml((await host.readText(unit.configPath)) ?? "", unit.configPath), wanted);
}
