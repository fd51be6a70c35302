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
// or forgets them. Nothing here can be put right afterwards, so it is all judged before the first file changes.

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
    const atRisk = (await secondSeriesTasks(host)).filter(
      ({ namespace }) => !(endsPods && namespace === POD_NAMESPACE),
    );
    if (atRisk.length > 0) {
      const next = namesFirst ? "1.x" : await seriesAfter(installed?.files.find(isBinary), node);
      // A package that has yet to be installed may be of either series.
      if (next === "1.x" || (planned && !next)) throw wouldLose(atRisk, { certain: next !== undefined });
    }
  }
  if (planned?.version && !host.confined) await refuseUnreadableConfig(planned.version, host);
}

/** The same for a revert that would put these files back, of which the oldest comes first. */
export async function refuseDowngradeByRevert(saved: readonly SavedFile[], node: Storage): Promise<void> {
  const earlier = saved.find(isBinary);
  const atRisk = earlier ? await secondSeriesTasks(node.host) : [];
  if (atRisk.length > 0 && (await seriesAfter(earlier, node)) === "1.x") throw wouldLose(atRisk, { certain: true });
}

interface Task {
  readonly namespace: string;
  readonly id: string;
}

/** 1.x finds a container's shim by a file that 2.x no longer writes. */
async function secondSeriesTasks(host: Host): Promise<Task[]> {
  const tasks: Task[] = [];
  for (const namespace of await host.list(TASKS)) {
    for (const id of await host.list(`${TASKS}/${namespace}`)) {
      const files = await host.list(`${TASKS}/${namespace}/${id}`);
      if (files.includes("bootstrap.json") && !files.includes("address")) tasks.push({ namespace, id });
    }
  }
  return tasks;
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

function wouldLose(tasks: readonly Task[], { certain }: { certain: boolean }): KkError {
  const names = someOf(tasks.map(({ namespace, id }) => `${namespace}/${id.slice(0, 12)}`));
  const loss = `containerd 1.x, which kills or loses the containers that 2.x started: ${names}`;
  if (!certain) {
    const remedy = "First apply the plan with the package under `packages`, so that its version is known.";
    return new KkError({ code: "change-refused", message: `the node's package may be ${loss}`, remedy });
  }
  const remedy = tasks.some(({ namespace }) => namespace === POD_NAMESPACE)
    ? "Stay on 2.x, as a cluster's node runs pods even when drained. To go back, reset the cluster and build it again."
    : "Stay on 2.x, or stop those containers and run the command again: with `docker stop` if they are Docker's, " +
      "else with `ctr --namespace NAMESPACE tasks delete --force ID`.";
  return new KkError({ code: "change-refused", message: `the node would go back to ${loss}`, remedy });
}

/** The step that writes the file would find this too, but only after the programs had been replaced. */
async function refuseUnreadableConfig(version: string, host: Host): Promise<void> {
  const unit = parseUnit(await showUnitIfChanged(host));
  const [present, wanted] = [await installedContainerd(host, unit), parseVersion(version)];
  if (!present || compareVersions(wanted, parseVersion(present.version)) >= 0) return;
  modernised(parseToml((await host.readText(unit.configPath)) ?? "", unit.configPath), wanted);
}
