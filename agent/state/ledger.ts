import type { JsonValue } from "@bufbuild/protobuf";
import { isSensitiveFile, type JournalRecord, type LedgerEntry, type PendingRestart } from "./records.ts";

/** A task that is reverted unless it is confirmed in time. */
export interface Unconfirmed {
  readonly task: string;
  readonly seconds: number;
}

/** The ledger as ledger.json holds it. */
export interface StoredLedger {
  readonly epoch: string;
  readonly membership?: JsonValue;
  readonly entries: readonly LedgerEntry[];
  readonly restarts: readonly PendingRestart[];
  readonly reloadDue: boolean;
  readonly unconfirmed?: Unconfirmed;
  readonly debt?: JsonValue;
  readonly spentSecrets?: boolean;
}

const EMPTY: StoredLedger = { epoch: "0", entries: [], restarts: [], reloadDue: false, spentSecrets: false };

/** What the agent owns and owes. It changes only by journal records, so replaying them rebuilds it. */
export class Ledger {
  epoch: bigint;
  membership?: JsonValue;
  restarts: readonly PendingRestart[];
  reloadDue: boolean;
  unconfirmed?: Unconfirmed;
  /** A Debt, in protobuf's JSON. */
  debt?: JsonValue;
  /** Whether the journal may hold secrets that no entry does any more. */
  spentSecrets: boolean;
  readonly #entries: Map<string, LedgerEntry>;

  constructor(stored: StoredLedger = EMPTY) {
    this.epoch = BigInt(stored.epoch);
    this.membership = stored.membership;
    this.restarts = stored.restarts;
    this.reloadDue = stored.reloadDue;
    this.unconfirmed = stored.unconfirmed;
    this.debt = stored.debt;
    this.spentSecrets = stored.spentSecrets ?? true;
    this.#entries = new Map(stored.entries.map((entry) => [entry.id, entry]));
  }

  get(id: string): LedgerEntry | undefined {
    return this.#entries.get(id);
  }

  /** Lists the entries, oldest first. */
  entries(): LedgerEntry[] {
    return [...this.#entries.values()].sort((a, b) => a.order - b.order);
  }

  nextOrder(): number {
    let last = 0;
    for (const { order } of this.#entries.values()) last = Math.max(last, order);
    return last + 1;
  }

  /** Whether kkctl made this folder, for a file of any entry. */
  hasMade(folder: string): boolean {
    for (const { files } of this.#entries.values()) {
      if (files.some((file) => file.was === "absent" && file.folders.includes(folder))) return true;
    }
    return false;
  }

  secrets(): string[] {
    return [...this.#entries.values()].flatMap(({ secrets }) => secrets);
  }

  apply(record: JournalRecord): void {
    switch (record.type) {
      case "epoch":
        this.epoch = BigInt(record.epoch);
        break;
      case "debt":
        this.debt = record.debt;
        break;
      case "done":
        this.spentSecrets ||= Object.keys(record.outputs).length > 0;
        break;
      case "unused-secrets":
        this.spentSecrets = true;
        break;
      case "entry":
        this.spentSecrets ||= spendsSecrets(this.get(record.id), record.entry);
        if (record.entry) this.#entries.set(record.id, record.entry);
        else this.#entries.delete(record.id);
        break;
      case "saved": {
        const owner = record.owner === undefined ? undefined : this.get(record.owner);
        if (owner) this.#entries.set(owner.id, { ...owner, files: [...owner.files, record.file] });
        const writer = record.writer === undefined ? undefined : this.get(record.writer);
        const { path, written } = record.file;
        const files = writer?.files.map((file) => (file.path === path ? { ...file, written } : file));
        if (writer && files) this.#entries.set(writer.id, { ...writer, files });
        break;
      }
      case "restart-due":
        this.restarts = [...this.#restartsBut(record.restart), record.restart];
        break;
      case "restart-settled":
        this.restarts = this.#restartsBut(record);
        break;
      case "reload":
        this.reloadDue = record.due;
        break;
      case "membership":
        this.membership = record.membership;
        break;
      case "unconfirmed":
        this.unconfirmed = { task: record.task, seconds: record.seconds };
        break;
      case "confirmed":
      case "reverted":
        if (this.unconfirmed?.task === record.task) this.unconfirmed = undefined;
        break;
    }
  }

  toStored(): StoredLedger {
    const { membership, restarts, reloadDue, unconfirmed, debt, spentSecrets } = this;
    return {
      epoch: String(this.epoch),
      membership,
      entries: this.entries(),
      restarts,
      reloadDue,
      unconfirmed,
      debt,
      spentSecrets,
    };
  }

  #restartsBut({ unit, step }: { readonly unit: string; readonly step?: string }): PendingRestart[] {
    return this.restarts.filter((other) => other.unit !== unit || (step !== undefined && other.step !== step));
  }
}

function spendsSecrets(old: LedgerEntry | undefined, next: LedgerEntry | undefined): boolean {
  if (old?.secrets.some((secret) => !next?.secrets.includes(secret))) return true;
  return isSensitiveFile(old?.step) && JSON.stringify(old?.step) !== JSON.stringify(next?.step);
}
