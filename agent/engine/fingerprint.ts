import { digestOf } from "../../shared/blobs/digest.ts";
import type { ReadContext, ReadHost } from "../host/host.ts";
import { isKernelPath } from "../host/paths.ts";
import type { LedgerEntry } from "../state/records.ts";
import { ownedBy, resourceOf } from "./steps.ts";

/** A planner chooses paths too, and must not keep the node reading a database. */
const MOST_HASHED_BYTES = 256 * 1024 * 1024;
/** What cannot be looked at is reported by the step itself. */
const UNREADABLE = "unreadable";

/**
 * A digest of what a step would replace: the file at `path`, the files that its ledger entry has written, and how the
 * node has drifted from that entry. It takes nothing else of the new step, so a planner's step need not reach the node.
 */
export async function fingerprintOf(
  path: string,
  entry: LedgerEntry | undefined,
  context: ReadContext,
): Promise<string> {
  context.signal.throwIfAborted();
  if (path === "" && !entry) return "";
  const paths = [path, ...(entry?.files ?? []).map((saved) => saved.path)].filter(Boolean);
  const drift = entry && (await driftOf(entry, context).catch(() => UNREADABLE));
  return digestOf(JSON.stringify([await describeFiles(paths, context.host), drift]));
}

async function describeFiles(paths: readonly string[], host: ReadHost): Promise<unknown[]> {
  const found = new Map<string, unknown>();
  const look = async (path: string): Promise<void> => {
    const real = await host.realPath(path);
    const info = isKernelPath(real) ? undefined : await host.stat(path);
    if (!info) return;
    const { type, mode, uid, gid, size, ctimeMs } = info;
    const content = type === "file" && (size > MOST_HASHED_BYTES ? ctimeMs : await host.digest(path));
    found.set(real, [type, mode, uid, gid, content]);
  };
  for (const path of paths) await look(path).catch(() => found.set(path, UNREADABLE));
  return [...found];
}

async function driftOf(entry: LedgerEntry, context: ReadContext): Promise<unknown> {
  const { step, spec, resource } = resourceOf(entry.step, context.host);
  // A file is described in full already, and a failed attempt at it, which leaves an entry, must not count as an edit.
  if (resource.file) return undefined;
  const difference = resource.compare(spec, await resource.observe(spec, { ...context, owned: ownedBy(entry, step) }));
  return difference && [difference.summary, difference.diff];
}
