import { create } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { KkError } from "../../shared/errors.ts";
import {
  type ExecHistory_Entry,
  ExecHistory_EntrySchema,
  type ExecHistorySchema,
  type ExecRecord,
  type ExecRecordSchema,
} from "../../shared/gen/kkctl/v1/remote_pb.ts";
import type { Records } from "./records.ts";

/** How many records each plan keeps. */
export const EXECS_KEPT = 500;
const READS_AT_ONCE = 32;

/** The history of `kkctl exec`. It is apart from the runs', so that neither pushes the other out. */
export class ExecStore {
  readonly #histories: Records<typeof ExecHistorySchema>;
  readonly #records: Records<typeof ExecRecordSchema>;

  constructor(histories: Records<typeof ExecHistorySchema>, records: Records<typeof ExecRecordSchema>) {
    this.#histories = histories;
    this.#records = records;
  }

  /** Stores a new record, and removes the oldest. It throws if the request has been seen, by any replica. */
  async add(record: ExecRecord, requestId: string): Promise<void> {
    const { id, plan } = record;
    const isRequest = (entry: ExecHistory_Entry): boolean => entry.requestId === requestId;
    let dropped: ExecHistory_Entry[] = [];
    const { entries } = await this.#histories.update(plan, (history) => {
      if (history.entries.some(isRequest)) return undefined;
      const all = [...history.entries, create(ExecHistory_EntrySchema, { id, requestId })];
      dropped = all.slice(0, -EXECS_KEPT);
      return { ...history, entries: all.slice(-EXECS_KEPT) };
    });
    const first = entries.find(isRequest)?.id;
    if (first !== id) {
      const message = `this request has been made before, as ${first}, and is not run again`;
      throw new KkError({ code: "change-refused", message, remedy: "See `kkctl exec --history` for how it ended." });
    }
    await Promise.all([this.#records.put(id, record), ...dropped.map((entry) => this.#records.remove(entry.id))]);
  }

  /** Replaces a record, unless newer ones have pushed it out meanwhile. */
  async update(record: ExecRecord): Promise<void> {
    await this.#records.update(record.id, (_, sequence) => (sequence === 0 ? undefined : record));
  }

  /** A plan's records, newest first. */
  async list(plan: string): Promise<ExecRecord[]> {
    const { entries } = await this.#histories.get(plan);
    const records = await pLimit(READS_AT_ONCE).map(entries.toReversed(), ({ id }) => this.#records.get(id));
    return records.filter(({ id }) => id !== "");
  }
}
