import { fromJson, type JsonValue, toJson } from "@bufbuild/protobuf";
import { STATE_FOLDER } from "../../shared/agent-paths.ts";
import { memoised } from "../../shared/collections.ts";
import { KkError } from "../../shared/errors.ts";
import { type Step, StepSchema } from "../../shared/gen/kkctl/v1/step_pb.ts";

/** The version of the stored formats. Raise it whenever an older agent would misread what a newer one stores. */
export const STATE_FORMAT = 1;

/** What was at a path before it was written. */
export type SavedFile = {
  readonly path: string;
  /** The digest of what kkctl left there, or empty if it left no file. Absent if that is not known. */
  readonly written?: string;
  /** The marker of the block that was all that kkctl changed. */
  readonly block?: string;
} & (
  | { readonly was: "absent" /** The folders made for it, deepest first. */; readonly folders: readonly string[] }
  | { readonly was: "link"; readonly target: string; readonly uid?: number }
  | {
      readonly was: "file";
      readonly mode: number;
      readonly uid: number;
      readonly gid: number;
      readonly digest: string;
      /** The content in base64. A large file is in the blob store instead. */
      readonly content?: string;
      /** The name of an empty file that has its ACL and extended attributes, if it may have had any. */
      readonly attributes?: string;
    }
);

/** The ledger's record of one resource that kkctl manages. */
export interface LedgerEntry {
  readonly id: string;
  /** The entry's place in the ledger, where lower is older. */
  readonly order: number;
  /** The Step that was last applied, in protobuf's JSON. */
  readonly step: JsonValue;
  /** The resource's state before the first time. */
  readonly original: unknown;
  /** The files that the resource first replaced. */
  readonly files: readonly SavedFile[];
  readonly memo?: unknown;
  /** The secrets that the step holds, to blank in diffs after they have left the plan. */
  readonly secrets: readonly string[];
  /** This is false from the intent to change the resource until the change is proven. */
  readonly verified: boolean;
}

/** A restart that a unit is owed. */
export interface PendingRestart {
  readonly unit: string;
  /** The step that asked for it. */
  readonly step: string;
  readonly evenIfStopped?: boolean;
}

/**
 * Something that a task journals. Messages are stored in protobuf's JSON, and `index` is a step's place in its task.
 */
export type TaskEvent =
  | { readonly type: "epoch"; readonly epoch: string }
  | { readonly type: "begin"; readonly run: string; readonly at: string }
  | {
      readonly type: "intent";
      readonly index: number;
      readonly change?: JsonValue;
      /** What a revert needs, for a resource with state besides its files. */
      readonly undo?: { readonly step: JsonValue; readonly before: unknown };
    }
  | {
      readonly type: "saved";
      readonly file: SavedFile;
      /** The entry to keep it in. */
      readonly owner?: string;
      /** The entry that has an earlier copy, and writes the path again. */
      readonly writer?: string;
    }
  | { readonly type: "debt"; readonly debt?: JsonValue; readonly previous?: JsonValue }
  | {
      readonly type: "entry";
      readonly id: string;
      readonly entry?: LedgerEntry;
      readonly previous?: LedgerEntry | null;
    }
  | { readonly type: "restart-due"; readonly restart: PendingRestart; readonly previous?: PendingRestart }
  | { readonly type: "restarting"; readonly unit: string }
  | {
      readonly type: "restart-settled";
      readonly unit: string /** Without it, all are settled. */;
      readonly step?: string;
    }
  | { readonly type: "reload"; readonly due: boolean }
  | { readonly type: "done"; readonly index: number; readonly outputs: Readonly<Record<string, string>> }
  | { readonly type: "membership"; readonly membership?: JsonValue; readonly previous?: JsonValue }
  | { readonly type: "unconfirmed"; readonly seconds: number }
  | { readonly type: "unused-secrets"; readonly digests: readonly string[] }
  | { readonly type: "confirmed" }
  | { readonly type: "reverted" }
  | { readonly type: "end"; readonly result: JsonValue };

/** An event as the journal stores it, with its task's id. */
export type JournalRecord = TaskEvent & { readonly task: string };

/** Whether a stored step is that of a sensitive file. */
export function isSensitiveFile(step: JsonValue | undefined): boolean {
  return (step as { file?: { sensitive?: boolean } } | undefined)?.file?.sensitive === true;
}

/** Parses the ledger, or the first line of a part of the journal. */
export function parseVersioned<Stored>(path: string, text: string): Stored {
  const stored = parseStored<{ format?: unknown } | null>(path, text);
  if (typeof stored?.format !== "number") throw damaged(path);
  if (stored.format <= STATE_FORMAT) return stored as Stored;
  throw new KkError({
    code: "state-unreadable",
    message: `${path} has format ${stored.format}, and this agent reads only up to ${STATE_FORMAT}`,
    remedy: "Install the newer agent that wrote it.",
  });
}

/** Parses a stored file's JSON, and throws `state-unreadable` if it is damaged. */
export function parseStored<Stored>(path: string, text: string): Stored {
  try {
    return JSON.parse(text) as Stored;
  } catch {
    throw damaged(path); // the parser's own message could quote a secret
  }
}

/** The error for a file of the agent's state that cannot be read. */
export function damaged(path: string): KkError {
  return new KkError({
    code: "state-unreadable",
    message: `${path} is damaged or missing`,
    remedy:
      `Restore it from a backup. Or move ledger.json and journal out of ${STATE_FOLDER} and apply again: ` +
      "the node stays as it is, but the agent forgets what it replaced.",
  });
}

/** Encodes a step for storage, without its place in the plan, so that moving a line changes nothing on a node. */
export function encodeStep(step: Step): JsonValue {
  return toJson(StepSchema, { ...step, source: undefined });
}

/** Every look at the node needs each of the ledger's steps. */
const decoded = new WeakMap<object, Step>();

/** Decodes a stored step. Fields that a newer agent wrote are ignored. */
export function decodeStep(stored: JsonValue): Step {
  const decode = (): Step => fromJson(StepSchema, stored, { ignoreUnknownFields: true });
  return typeof stored === "object" && stored ? memoised(decoded, stored, decode) : decode();
}
