import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { problem } from "../../shared/errors.ts";
import { note } from "../../shared/terminal.ts";
import { formatChange } from "./differences.ts";
import { formatTable, printJson } from "./format.ts";
import { printProblems } from "./problems.ts";

const STEERING = /[^\P{Cc}\n\t]|[\p{Bidi_Control}\u2028\u2029]/u;
const fromNode = fc
  .array(
    fc.constantFrom("\r", "\n", "\r\n", "\x1b[2K", "\x9b", "\b", "\u202e", "\u2066", "\u2028", "\x85", "error [x] ok"),
  )
  .map((parts) => parts.join(""));

function printed(print) {
  const texts = [];
  const spies = [process.stdout, process.stderr].map((stream) =>
    vi.spyOn(stream, "write").mockImplementation((more) => texts.push(more) > 0),
  );
  print();
  for (const spy of spies) spy.mockRestore();
  return texts.join("");
}

test.each([
  [
    "a problem",
    (text) =>
      printed(() =>
        printProblems([problem({ code: "internal", message: text, remedy: text, step: text, nodes: [text] })]),
      ),
  ],
  ["a note", (text) => printed(() => note(`n1: ${text}`))],
  ["a change", (text) => `n1:\n${formatChange({ summary: text, diff: text, restarts: [text] }, (_, plain) => plain)}`],
  ["a table", (text) => formatTable(["NODE"], [[`n1${text}`]]).replace("\n", " ")],
])("text from a node cannot steer the terminal, or pass for a line of kkctl's, in %s", (_, show) => {
  fc.assert(
    fc.property(fromNode, (text) => {
      const shown = show(text);
      expect(shown).not.toMatch(STEERING);
      expect(shown).not.toMatch(/\n\S/);
    }),
    { seed: 1 },
  );
});

test("JSON keeps such text to the letter, and shows none of it raw", () => {
  fc.assert(
    fc.property(fromNode, (text) => {
      const shown = printed(() => printJson({ text }));
      expect(shown).not.toMatch(STEERING);
      expect(JSON.parse(shown)).toEqual({ text });
    }),
    { seed: 1 },
  );
});
