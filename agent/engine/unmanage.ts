import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { MOST_DIFFED_BYTES, unifiedDiff } from "../../shared/unified-diff.ts";
import type { ReadContext, ReadHost } from "../host/host.ts";
import type { Difference } from "../resources/resource.ts";
import { decodeStep, type LedgerEntry, type SavedFile } from "../state/records.ts";
import { isTaken, leaveTakenPath, removeMadeFolders, restoreFile } from "../state/saved-files.ts";
import { requestRestart } from "./restarts.ts";
import { fileOf, ownedBy, resourceOf } from "./steps.ts";
import type { TaskScope } from "./task-scope.ts";

/** Removes the ledger entry with the step's id, and puts back what the entry replaced. */
export async function unmanage(task: TaskScope, leaving: Step, purge: boolean): Promise<void> {
  const { id, restart } = leaving;
  const entry = task.ledger.get(id);
  if (!entry) return;
  const { step, spec, resource } = resourceOf(entry.step, task.host);
  const context = task.contextFor(id, false);
  const undo = resource.revert && {
    step: entry.step,
    before: await resource.observe(spec, { ...context, owned: ownedBy(entry, step) }),
  };
  const taken = await isFileTaken(task.host, entry);
  const difference = differenceOf(entry, taken);
  task.record({ type: "entry", id, entry: { ...entry, verified: false }, previous: entry });
  task.intend(leaving, difference, undo);
  for (const unit of [...restart, ...(difference.restarts ?? [])]) requestRestart(task, { unit, step: id });
  if (!resource.filesOnly) await task.beforeActing();

  const path = fileOf(step)?.path;
  if (resource.unmanage && path && taken) await leaveTakenPath(task, path);
  else if (resource.unmanage) {
    await resource.unmanage(spec, entry.original, { ...context, owned: ownedBy(entry, step), purge });
    for (const saved of entry.files.toReversed()) await removeMadeFolders(task.host, saved);
  } else {
    for (const saved of entry.files.toReversed()) await restoreFile(task, context.files, saved);
    await resource.revert?.(spec, entry.original, context);
  }
  task.record({ type: "entry", id });
}

/** Says what `unmanage` would do to an entry. */
export async function describeUnmanage(entry: LedgerEntry, context: ReadContext): Promise<Difference> {
  const { step, spec, resource } = resourceOf(entry.step, context.host);
  if (await isFileTaken(context.host, entry)) return differenceOf(entry, true);
  if (resource.unmanage) {
    return { ...differenceOf(entry), diff: await resource.unmanageDiff?.(spec, entry.original, context) };
  }
  const sensitive = fileOf(step)?.sensitive;
  const diffs = sensitive ? [] : await Promise.all(entry.files.map((saved) => restoreDiff(context.host, saved)));
  return { ...differenceOf(entry), diff: diffs.join("") };
}

/** Whether something else has taken the place of the entry's file, or of the file that holds its block. */
async function isFileTaken(host: ReadHost, { step, files: [saved] }: LedgerEntry): Promise<boolean> {
  const file = fileOf(decodeStep(step));
  if (!file) return false;
  return file.marker === undefined ? saved !== undefined && isTaken(host, saved.path, saved) : isTaken(host, file.path);
}

function differenceOf({ id, step, files }: LedgerEntry, taken = false): Difference {
  const applied = decodeStep(step);
  const { restart } = applied;
  const file = fileOf(applied);
  const isWholeFile = file !== undefined && file.marker === undefined;
  const [saved] = files;
  if (isWholeFile && saved && !taken) {
    return { summary: `${saved.was === "absent" ? "remove" : "restore"} ${file.path}`, restarts: restart };
  }
  const untouched = isWholeFile && !saved;
  return { summary: `stop managing ${id}`, restarts: untouched ? [] : restart };
}

/** Gives the diff of restoring a file, but only for content that anyone on the node could read. */
async function restoreDiff(host: ReadHost, saved: SavedFile): Promise<string> {
  if (saved.was === "link" || (saved.was === "file" && (saved.content === undefined || !(saved.mode & 0o004))))
    return "";
  const info = await host.stat(saved.path);
  if (info && (info.type !== "file" || info.size > MOST_DIFFED_BYTES || !(info.mode & 0o004))) return "";
  const original = saved.was === "file" ? Buffer.from(saved.content ?? "", "base64") : undefined;
  return unifiedDiff(saved.path, await host.read(saved.path), original) ?? "";
}
