import { rm, stat } from "node:fs/promises";
import { fromJson, type JsonValue, type MessageInitShape, toJson } from "@bufbuild/protobuf";
import { decodeText } from "../../../plan/read/decode.ts";
import { hasFailure, KkError, messageOf } from "../../../shared/errors.ts";
import {
  type ApprovedOperationSchema,
  type DiffResponse,
  type Review,
  ReviewSchema,
  type StartRunRequestSchema,
} from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { parseObject } from "../../../shared/json.ts";
import { writePrivateFile } from "../../../shared/private-file.ts";
import { note } from "../../../shared/terminal.ts";
import { readNamed, whyUnreadable } from "../../../supply/plan-files/files.ts";
import { formatDifferences, formatUnchecked } from "../../output/differences.ts";
import { printProblems } from "../../output/problems.ts";
import { painterFor } from "../../output/terminal.ts";
import { confirm } from "./prompts.ts";

/** What a request for a diff says of reviews: whether it wants one, and which it is to be compared with. */
export interface Reviewing {
  readonly review?: boolean;
  readonly approved?: Review;
}

type Approvable = NonNullable<MessageInitShape<typeof ApprovedOperationSchema>["operation"]>;
type Operation = NonNullable<MessageInitShape<typeof StartRunRequestSchema>["operation"]>;

const FORMAT = "kkctl-diff/1";
const MOST_BYTES = 64 * 1024 * 1024;
const SAVE_AGAIN = "Give the file that `kkctl diff --out` wrote, unchanged.";

/** The operation, to be refused unless it does just what the review shows. */
export function heldTo(review: Review | undefined, operation: Approvable): Operation {
  return review ? { case: "approved", value: { review, operation } } : operation;
}

export function cannotReview(): KkError {
  const message = "the coordinator is of a release that can neither save a diff nor hold a run to one";
  return new KkError({ code: "usage", message, remedy: "Upgrade the coordinator first." });
}

/** Shows a diff and asks. It throws unless the answer is yes. */
export async function confirmDifferences(found: DiffResponse, question: string): Promise<void> {
  const { nodes, problems, summary, unchecked, review } = found;
  printProblems(problems);
  if (nodes.length > 0 || !hasFailure(problems)) {
    process.stderr.write(
      `\n${formatDifferences(nodes, painterFor(process.stderr), summary)}${formatUnchecked(unchecked)}\n`,
    );
  }
  if (!review) note("The coordinator is of an earlier release, and will not notice if the nodes change meanwhile.");
  await confirm(question);
}

/** Throws unless the path is free, or holds an earlier saved diff. It may be the plan's, by a slip. */
export async function refuseOverwriting(path: string): Promise<void> {
  const info = await stat(path).catch(() => undefined);
  const isFree = path !== "" && path !== "-" && (!info || (info.isFile() && info.size === 0));
  if (isFree || (info?.isFile() && (await savedIn(path))?.format === FORMAT)) return;
  const message = info ? `${path} exists, and is not a saved diff` : `--out ${path} names no file`;
  throw new KkError({ code: "usage", message, remedy: "Name a new file with --out." });
}

/** Saves a diff and gives its path. One that has failed is not saved, and leaves no earlier one to be taken for it. */
export async function saveReview(path: string, { review, problems }: DiffResponse): Promise<string | undefined> {
  if (!review) throw cannotReview();
  if (hasFailure(problems)) {
    await rm(path, { force: true });
    note(`The diff is not saved in ${path}, as an apply would not start.`);
    return undefined;
  }
  await writePrivateFile(
    path,
    `${JSON.stringify({ format: FORMAT, diff: toJson(ReviewSchema, review) }, undefined, 2)}\n`,
  );
  note(`Saved the diff. To apply just this, add --approved ${[path, ...review.flags].join(" ")}`);
  return path;
}

export async function readReview(path: string): Promise<Review> {
  const saved = await savedIn(path);
  const unfit = (why: string): KkError =>
    new KkError({ code: "input-unreadable", message: `${path} ${why}`, remedy: SAVE_AGAIN });
  if (saved?.format !== FORMAT) throw unfit("is not a whole saved diff that this kkctl can read");
  try {
    return fromJson(ReviewSchema, saved.diff as JsonValue);
  } catch (caught) {
    throw unfit(`was edited, or saved by a newer kkctl: ${messageOf(caught)}`);
  }
}

async function savedIn(path: string): Promise<Record<string, unknown> | undefined> {
  const bytes = await readNamed(path, MOST_BYTES).catch((caught: unknown) => {
    throw new KkError({ code: "input-unreadable", message: whyUnreadable(path, caught), remedy: SAVE_AGAIN });
  });
  return parseObject(decodeText(bytes) ?? "");
}
