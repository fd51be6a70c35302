import {
  Composer,
  type CST,
  type Document,
  isAlias,
  isMap,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  type ParsedNode,
  Parser,
  type ScalarTag,
  type YAMLError,
  type YAMLMap,
} from "yaml";
import { KkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { LIMITS } from "../limits.ts";
import { mistake, refusal, sourceAt } from "../mistakes.ts";
import { decodeYaml } from "./decode.ts";
import { refuseExpansion, refuseOversized, tooDeep } from "./size-limits.ts";
import { type Entry, isNull, type Tree } from "./tree.ts";

export interface YamlFile {
  readonly file: string;
  /** The documents that are not empty. */
  readonly documents: readonly Tree[];
  /** Mistakes that leave the rest readable, such as a duplicate key. */
  readonly problems: readonly Problem[];
  /** The duplicate keys among those, which another tool's files may have. The trees have the last of each. */
  readonly repeats?: readonly RepeatedKey[];
}

export interface RepeatedKey {
  readonly key: string;
  readonly line: number;
  readonly earlier?: number;
  readonly isTopLevel: boolean;
  readonly problem: Problem;
}

/** The length from which a text is scanned before it is parsed. A shorter one cannot have too many tokens. */
const SCANNED_FROM = 100_000;

interface Anchored {
  readonly tree: Tree;
  readonly values: number;
  readonly characters: number;
  readonly height: number;
}

type Explanation = readonly [message: string, remedy: string];

const QUOTE = "Put the value between single quotes.";
const INDENT = "Line it up with its siblings, using spaces.";
const NESTED: Explanation = [
  "a key starts where none can",
  'Check the indentation here and on the next line, and quote a value that has ": " in it.',
];

/** Lookalikes of a space or a colon, which come from web pages and East Asian input methods. */
const LOOKS_LIKE_SPACE = /[\u00a0\u2000-\u200b\u202f\u3000\uff1a]/;
const ODD_SPACE: Explanation = [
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

/** Parses a YAML file into trees. It throws if the file is not YAML or is past a limit. */
export function readYaml(bytes: Uint8Array, file: string, customTags: ScalarTag[] = []): YamlFile {
  const text = decodeYaml(bytes, file);
  if (text.length > SCANNED_FROM) refuseOversized(text, file);
  const counter = new LineCounter();
  const builder = new TreeBuilder(file, counter);
  // The library's own check for duplicate keys takes quadratic time.
  const composer = new Composer({
    uniqueKeys: false,
    schema: "core",
    merge: false,
    resolveKnownTags: false,
    customTags,
  });
  const parsed = [...composer.compose(tokensOf(text, file, counter))];
  refuseSyntaxErrors(parsed, text, file, counter);
  const documents = parsed.map(({ contents }) => builder.build(contents, 1, 0)).filter((tree) => !isNull(tree));
  return { file, documents, problems: builder.problems, repeats: builder.repeats };
}

function* tokensOf(text: string, file: string, counter: LineCounter): Generator<CST.Token> {
  const parser = new Parser(counter.addNewLine);
  counter.addNewLine(0);
  for (const lexeme of new Lexer().lex(text)) {
    yield* parser.next(lexeme);
    if (parser.stack.length > LIMITS.depth + 2) throw tooDeep(file, counter.lineStarts.length);
  }
  yield* parser.end();
}

function refuseSyntaxErrors(
  documents: readonly Document.Parsed[],
  text: string,
  file: string,
  counter: LineCounter,
): void {
  const byLine = new Map<number, Problem>();
  const errors = documents.flatMap(({ errors, warnings }) => [
    ...errors,
    ...warnings.filter(({ code }) => code === "TAG_RESOLVE_FAILED"),
  ]);
  if (errors.length > 0 && text.trimStart().startsWith("```")) {
    throw refusal(sourceAt(file, 1), "the file is in a Markdown code fence", "Take out the lines with ```.");
  }
  // A tab throws the parser off for the lines that follow it.
  const tabs = errors.filter(({ code }) => code === "TAB_AS_INDENT");
  for (const error of (tabs.length > 0 ? tabs : errors).slice(0, LIMITS.problems)) {
    const { line } = counter.linePos(error.pos[0]);
    const written = text.slice(counter.lineStarts[line - 1], counter.lineStarts[line]);
    if (!byLine.has(line)) byLine.set(line, mistake(sourceAt(file, line), ...explainSyntax(error, written)));
  }
  if (byLine.size > 0) throw new KkError([...byLine.values()]);
}

/**
 * Turns the parser's nodes into trees. An alias shares its anchor's tree, and counts towards the limits as a copy
 * would.
 */
class TreeBuilder {
  readonly problems: Problem[] = [];
  readonly repeats: RepeatedKey[] = [];
  readonly #anchors = new Map<string, Anchored>();
  readonly #file: string;
  readonly #counter: LineCounter;
  #values = 0;
  #characters = 0;
  #deepest = 0;

  constructor(file: string, counter: LineCounter) {
    this.#file = file;
    this.#counter = counter;
  }

  build(node: ParsedNode | null, parentLine: number, depth: number): Tree {
    if (node === null) return { kind: "scalar", line: parentLine, text: "", value: null };
    const { line } = this.#counter.linePos(node.range[0]);
    if (isAlias(node)) return this.#follow(node.source, line, depth);
    const [values, characters, deepest] = [this.#values, this.#characters, this.#deepest];
    this.#deepest = depth;
    this.#count(1, isScalar(node) ? node.source.length : 0, depth, line);
    const tree = this.#convert(node, line, depth);
    if (node.anchor !== undefined) {
      const size = { values: this.#values - values, characters: this.#characters - characters };
      this.#anchors.set(node.anchor, { tree, ...size, height: this.#deepest - depth });
      if (isNull(tree)) this.#report(line, "a value starts with &, which YAML reads as an anchor", QUOTE);
    }
    this.#deepest = Math.max(deepest, this.#deepest);
    return tree;
  }

  #convert(node: ParsedNode, line: number, depth: number): Tree {
    if (isMap(node)) return { kind: "mapping", line, entries: this.#entries(node, line, depth + 1) };
    if (isSeq(node)) return { kind: "list", line, items: node.items.map((item) => this.build(item, line, depth + 1)) };
    if (node.tag === "!") this.#report(line, "a value starts with !, which YAML reads as a tag", QUOTE);
    const value = isScalar(node) ? (node.value as string | number | boolean | null) : null;
    const plain = isScalar(node) && node.type === "PLAIN" && node.tag === undefined;
    return { kind: "scalar", line, text: typeof value === "string" ? value : node.source, value, plain };
  }

  #entries(node: YAMLMap.Parsed, parentLine: number, depth: number): Map<string, Entry> {
    const entries = new Map<string, Entry>();
    const merged: Tree[] = [];
    for (const pair of node.items) {
      const key = this.build(pair.key, parentLine, depth);
      const { line } = key;
      const value = this.build(pair.value, line, depth);
      if (key.kind !== "scalar") {
        this.#report(
          line,
          "a key is a list or a mapping, as in an unfilled {{ template }}",
          "Fill it in, or quote it.",
        );
      } else if (key.text === "<<" && isScalar(pair.key) && pair.key.type === "PLAIN") {
        for (const source of value.kind === "list" ? value.items : [value]) merged.push(source);
      } else if (entries.has(key.text)) {
        const earlier = entries.get(key.text)?.line;
        const problem = this.#report(
          line,
          `the key "${key.text}" is already on line ${earlier}`,
          "Keep one of the two.",
        );
        // The one that reaches the limit stays a mistake, as it may hide others.
        if (this.problems.length < LIMITS.problems)
          this.repeats.push({ key: key.text, line, earlier, isTopLevel: depth === 1, problem });
        entries.set(key.text, { line, value });
      } else if (key.plain && LOOKS_LIKE_SPACE.test(key.text)) {
        this.#report(line, ...ODD_SPACE);
      } else if (key.text === "__proto__") {
        this.#report(line, '"__proto__" cannot be a key', "Choose another name.");
      } else {
        entries.set(key.text, { line, value });
      }
    }
    for (const source of merged) {
      if (source.kind !== "mapping") this.#report(parentLine, "<< is not given a mapping", "Write <<: *ANCHOR.");
      else for (const [key, entry] of source.entries) if (!entries.has(key)) entries.set(key, entry);
    }
    return entries;
  }

  #follow(name: string, line: number, depth: number): Tree {
    const anchored = this.#anchors.get(name);
    if (!anchored) {
      const message = "a value starts with *, but no finished anchor above has that name";
      throw refusal(sourceAt(this.#file, line), message, `Define the anchor first. If it is text: ${QUOTE}`);
    }
    this.#count(anchored.values, anchored.characters, depth + anchored.height, line);
    return anchored.tree;
  }

  #count(values: number, characters: number, depth: number, line: number): void {
    this.#values += values;
    this.#characters += characters;
    this.#deepest = Math.max(this.#deepest, depth);
    if (depth > LIMITS.depth) throw tooDeep(this.#file, line);
    refuseExpansion(this.#values, this.#characters, this.#file, line);
  }

  #report(line: number, message: string, remedy: string): Problem {
    const problem = mistake(sourceAt(this.#file, line), message, remedy);
    if (this.problems.length < LIMITS.problems) this.problems.push(problem);
    return problem;
  }
}

/** Explains a syntax error in kkctl's words, as the parser's own can quote the text, which may be a password. */
function explainSyntax({ code }: YAMLError, line: string): Explanation {
  if (LOOKS_LIKE_SPACE.test(line)) return ODD_SPACE;
  return EXPLANATIONS[code] ?? ["this is not valid YAML", "Check the indentation, quotes and brackets."];
}
