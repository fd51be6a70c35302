import type { YAMLError } from "yaml";

type Explanation = readonly [message: string, remedy: string];

export const QUOTE = "Put the value between single quotes.";
const INDENT = "Line it up with its siblings, using spaces.";
const NESTED: Explanation = [
  "a key starts where none can",
  'Check the indentation here and on the next line, and quote a value that has ": " in it.',
];

/** Text that is copied from a web page or typed with an East Asian input method has these. */
export const LOOKS_LIKE_SPACE = /[\u00a0\u2000-\u200b\u202f\u3000\uff1a]/;
export const ODD_SPACE: Explanation = [
  "the line has a no-break or full-width space or colon, which YAML reads as text",
  "Type a plain one in its place.",
];

const EXPLANATIONS: Partial<Record<YAMLError["code"], Explanation>> = {
  TAB_AS_INDENT: ["the line is indented with a tab", "Indent with spaces."],
  BAD_INDENT: ["the indentation is off, or a bracket above is not closed", INDENT],
  BAD_DQ_ESCAPE: ["a backslash between double quotes starts no known escape", QUOTE],
  BAD_SCALAR_START: ["a value starts with a character that YAML reserves", QUOTE],
  TAG_RESOLVE_FAILED: ["a value starts with !, which YAML reads as a tag", QUOTE],
  BLOCK_AS_IMPLICIT_KEY: NESTED,
  MULTILINE_IMPLICIT_KEY: ["a key has no colon and space after it, or is indented wrongly", "Write KEY: VALUE."],
  MISSING_CHAR: ["a closing quote, bracket, comma, dash or colon is missing", "Add it, or mend the indentation."],
};

/** The parser's own messages can quote the text, which may be a password. */
export function explainSyntax({ code }: YAMLError, line: string): Explanation {
  if (LOOKS_LIKE_SPACE.test(line)) return ODD_SPACE;
  return EXPLANATIONS[code] ?? ["this is not valid YAML", "Check the indentation, quotes and brackets."];
}
