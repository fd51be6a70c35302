import type { Host } from "../host/host.ts";
import type { Ledger } from "../state/ledger.ts";
import type { JournalRecord } from "../state/records.ts";
import { readSegment, segmentNumbers } from "../state/segment.ts";

const NEWEST_SEGMENTS = 2;

export async function recentRecords(host: Host): Promise<JournalRecord[]> {
  const numbers = (await segmentNumbers(host)).sort((a, b) => a - b).slice(-NEWEST_SEGMENTS);
  return (await Promise.all(numbers.map((number) => readSegment(host, number)))).flatMap(({ records }) => records);
}

/** Join tokens and certificate keys pass between tasks as outputs. */
export function secretsOfRecord(record: JournalRecord): readonly string[] {
  if (record.type === "done") return Object.values(record.outputs).filter((value) => value.length >= 16);
  return record.type === "entry" ? [...(record.entry?.secrets ?? []), ...(record.previous?.secrets ?? [])] : [];
}

/** Only the fields that are named here, as records hold whole steps and the files that they replaced. */
export function outlineOf(record: JournalRecord): object {
  const { task, type } = record;
  switch (record.type) {
    case "begin":
      return { task, type, run: record.run, at: record.at };
    case "epoch":
      return { task, type, epoch: record.epoch };
    case "intent":
      return { task, type, index: record.index, ...pick(record.change, "step", "summary") };
    case "saved":
      return { task, type, path: record.file.path, was: record.file.was };
    case "entry":
      return { task, type, id: record.id, owned: record.entry !== undefined, verified: record.entry?.verified };
    case "restart-due":
      return { task, type, unit: record.restart.unit, step: record.restart.step };
    case "membership":
      return { task, type, membership: record.membership };
    case "debt":
      return { task, type, ...pick(record.debt, "revision", "run", "owed") };
    case "end":
      return { task, type, ...pick(record.result, "failure") };
    default:
      return { task, type, ...pick(record, "index", "unit") };
  }
}

export function outlineOfLedger(ledger: Ledger): object {
  const { epoch, membership, restarts, reloadDue, unconfirmed } = ledger;
  const entries = ledger.entries().map(({ id, verified, files }) => {
    return { id, verified, files: files.map(({ path, was }) => ({ path, was })) };
  });
  return { epoch: String(epoch), membership, restarts, reloadDue, unconfirmed, entries };
}

function pick(value: unknown, ...keys: string[]): object {
  return Object.fromEntries(Object.entries(value ?? {}).filter(([key]) => keys.includes(key)));
}
