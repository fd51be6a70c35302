import { structuredPatch } from "diff";

type Content = string | Uint8Array | undefined;

export const MOST_DIFFED_BYTES = 512 * 1024;
const MOST_EDITS = 2000;

/** Undefined content is a missing file. The result is undefined if the two are equal, binary or too large to show. */
export function unifiedDiff(path: string, before: Content, after: Content): string | undefined {
  const [from, to] = [textOf(before), textOf(after)];
  if (from === undefined || to === undefined || from === to) return undefined;
  const patch = structuredPatch(path, path, from, to, "", "", { context: 3, maxEditLength: MOST_EDITS });
  if (!patch) return undefined;
  const range = (start: number, lines: number): string => `${lines === 0 ? start - 1 : start},${lines}`;
  return [
    `--- ${before === undefined ? "/dev/null" : path}`,
    `+++ ${after === undefined ? "/dev/null" : path}`,
    ...patch.hunks.flatMap((hunk) => [
      `@@ -${range(hunk.oldStart, hunk.oldLines)} +${range(hunk.newStart, hunk.newLines)} @@`,
      ...hunk.lines,
    ]),
    "",
  ].join("\n");
}

function textOf(content: Content = ""): string | undefined {
  if (content.length > MOST_DIFFED_BYTES) return undefined;
  const text = typeof content === "string" ? content : Buffer.from(content).toString();
  return text.includes("\0") || text.includes("\ufffd") ? undefined : text;
}
