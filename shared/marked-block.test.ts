import fc from "fast-check";
import { expect, it } from "vitest";
import { withBlock, withoutBlock } from "./marked-block.ts";

const BLOCK = "# BEGIN m\nnew\n# END m\n";

it.each([
  ["appends to a file with no last line end", "a", `a\n${BLOCK}`],
  ["replaces in place", "a\n# BEGIN m\nold\n# END m\nb\n", `a\n${BLOCK}b\n`],
  ["merges duplicates", "# BEGIN m\n1\n# END m\na\n# BEGIN m\n2\n# END m\nb\n", `${BLOCK}a\nb\n`],
  ["keeps others' lines after a lost end", "# BEGIN m\nold\nmine\nold\n", `${BLOCK}mine\nold\n`],
  ["keeps others' lines before a lost beginning", "mine\nold\n# END m\nb\n", `mine\n${BLOCK}b\n`],
  [
    "keeps others' lines between a stray marker and a block",
    "# BEGIN m\nmine\n# BEGIN m\nx\n# END m\n",
    `${BLOCK}mine\n`,
  ],
  ["knows markers with CRLF", "a\r\n# BEGIN m\r\nx\r\n# END m\r\n", `a\r\n${BLOCK}`],
  ["leaves a block with a longer marker", "# BEGIN m2\nx\n# END m2\n", `# BEGIN m2\nx\n# END m2\n${BLOCK}`],
])("%s", (_, text, expected) => {
  expect(withBlock(text, "m", "new", "old")).toBe(expected);
});

it("settles in one pass, and adds and removes only the block", () => {
  const line = fc.constantFrom("# BEGIN m\n", "# END m\n", "new\n", "mine\n", "\n");
  const property = fc.property(fc.array(line), (lines) => {
    const text = lines.join("");
    const once = withBlock(text, "m", "new");
    expect(withBlock(once, "m", "new")).toBe(once);
    expect(once.match(/^#/gm)).toHaveLength(2);
    expect(withoutBlock(once, "m", "new")).toBe(withoutBlock(text, "m", "new"));
  });
  fc.assert(property, { seed: 1 });
});
