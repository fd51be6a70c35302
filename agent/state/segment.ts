import type { Host } from "../host/host.ts";
import { damaged, type JournalRecord, parseStored, parseVersioned, STATE_FOLDER, STATE_FORMAT } from "./records.ts";

export const JOURNAL_FOLDER = `${STATE_FOLDER}/journal`;
export const SEGMENT_HEADER = `${JSON.stringify({ format: STATE_FORMAT })}\n`;

export interface SegmentContent {
  readonly records: JournalRecord[];
  readonly bytes: number;
  /** A power cut left part of a last line. It was never synced, so nothing was done on its word. */
  readonly torn: boolean;
}

export function segmentPath(number: number): string {
  return `${JOURNAL_FOLDER}/${String(number).padStart(8, "0")}.jsonl`;
}

export async function segmentNumbers(host: Host): Promise<number[]> {
  const names = await host.list(JOURNAL_FOLDER);
  return names.filter((name) => /^\d+\.jsonl$/.test(name)).map((name) => Number.parseInt(name, 10));
}

/** A line holds all the records of one sync, so they count together or not at all. */
export function encodeLine(records: readonly JournalRecord[]): string {
  return `${JSON.stringify(records)}\n`;
}

/** With `task`, only that task's records. */
export async function readSegment(host: Host, number: number, task?: string): Promise<SegmentContent> {
  const path = segmentPath(number);
  const text = await host.readText(path);
  if (text === undefined) throw damaged(path);
  const [header = "", ...lines] = text.split("\n");
  parseVersioned(path, header);
  let torn = lines.pop() !== "";
  // Blocks can reach the disk out of order, which leaves a line that has its end but zeros before it.
  if (!torn && lines.at(-1)?.includes("\0")) {
    lines.pop();
    torn = true;
  }
  const records = lines
    .filter((line) => task === undefined || line.includes(JSON.stringify(task)))
    .flatMap((line) => parseStored<JournalRecord[]>(path, line))
    .filter((record) => task === undefined || record.task === task);
  return { records, bytes: text.length, torn };
}
