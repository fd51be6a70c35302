import { CST, Lexer } from "yaml";
import type { KkError } from "../../shared/errors.ts";
import { hostRangeOf, LIMITS, TOO_MANY_HOSTS } from "../limits.ts";
import { refusal, sourceAt } from "../mistakes.ts";

interface Size {
  readonly values: number;
  readonly characters: number;
}

/** An anchor whose value has not ended, with the file's size before it. */
interface OpenAnchor extends Size {
  readonly name: string;
  readonly line: number;
  readonly brackets: number;
  readonly column: number;
}

export function tooDeep(file: string, line: number): KkError {
  return refusal(sourceAt(file, line), `the file is nested more than ${LIMITS.depth} levels deep`, "Flatten it.");
}

/** Refuses a file that is too large once its aliases are expanded. */
export function refuseExpansion(values: number, characters: number, file: string, line: number): void {
  if (values <= LIMITS.values && characters <= LIMITS.bytes) return;
  const limit = values > LIMITS.values ? `${LIMITS.values} values` : `${LIMITS.bytes / 2 ** 20} MiB`;
  const message = `with its aliases expanded, the file has more than ${limit}`;
  throw refusal(sourceAt(file, line), message, "Use fewer aliases, or split the plan.");
}

/**
 * Refuses a file that is too large or too deep before it is parsed, since parsing keeps every token in memory. Its
 * counts may be too low, but are never too high.
 */
export function refuseOversized(text: string, file: string): void {
  const counter = new SizeCounter(file);
  let count = 0;
  for (const lexeme of new Lexer().lex(text)) {
    if (++count > LIMITS.tokens) {
      throw refusal(sourceAt(file, 0), `the file has more than ${LIMITS.tokens} YAML tokens`, "Split the plan.");
    }
    counter.take(lexeme);
  }
}

/** Estimates a file's size and depth from its tokens, and throws once either is past its limit. */
class SizeCounter {
  readonly #file: string;
  readonly #sizes = new Map<string, Size>();
  readonly #open: OpenAnchor[] = [];
  /** The columns of the block collections that are open. */
  readonly #blocks: number[] = [];
  #brackets = 0;
  #values = 0;
  #characters = 0;
  #line = 1;
  #column = 0;
  /** Where this line starts, after any dashes. */
  #start: number | undefined;
  #isText = false;
  #afterHeader = false;
  #lastScalar = "";
  /** Whether the token is in KubeKey's `spec.roleGroups`, the one place where text stands for a range of hosts. */
  #inRoleGroups = false;
  #rangeHosts = 0;

  constructor(file: string) {
    this.#file = file;
  }

  take(lexeme: string): void {
    const type = this.#isText ? "scalar" : CST.tokenType(lexeme);
    this.#isText = !this.#isText && type === "scalar";
    if (this.#isText || type === "doc-mode" || type === "flow-error-end") return;
    if (type !== "space" && type !== "newline" && type !== "comment") this.#content(type, lexeme);
    this.#column += lexeme.length;
    for (let at = lexeme.indexOf("\n"); at >= 0; at = lexeme.indexOf("\n", at + 1)) {
      this.#line++;
      this.#column = lexeme.length - at - 1;
      this.#start = undefined;
    }
  }

  #content(type: CST.TokenType | null, lexeme: string): void {
    // A block of text comes with its indentation, so it would seem to start in the first column.
    const isBlockText = this.#afterHeader;
    this.#afterHeader = type === "block-scalar-header";
    if (this.#start === undefined && this.#brackets === 0 && !isBlockText) {
      while ((this.#open.at(-1)?.column ?? -1) >= this.#column) this.#closeAnchor();
      if (type !== "seq-item-ind") this.#start = this.#column;
    }
    if (type === "anchor") {
      const place = { line: this.#line, brackets: this.#brackets, column: this.#start ?? this.#column };
      this.#open.push({ name: lexeme.slice(1), values: this.#values, characters: this.#characters, ...place });
      if (this.#open.length > 2 * LIMITS.depth) this.#open.shift();
    } else if (type === "alias") {
      const size = this.#sizes.get(lexeme.slice(1));
      this.#add(size?.values ?? 0, size?.characters ?? 0);
    } else if (type === "flow-map-start" || type === "flow-seq-start") {
      this.#add(1, 0);
      this.#brackets++;
    } else if (type === "flow-map-end" || type === "flow-seq-end") {
      this.#brackets = Math.max(0, this.#brackets - 1);
      while ((this.#open.at(-1)?.brackets ?? -1) > this.#brackets) this.#closeAnchor();
      this.#endValue();
    } else if (type === "comma") {
      this.#endValue();
    } else if (this.#brackets === 0 && (type === "seq-item-ind" || type === "map-value-ind")) {
      const column = this.#start ?? this.#column;
      while ((this.#blocks.at(-1) ?? -1) >= column) this.#blocks.pop();
      if (this.#blocks.length > LIMITS.depth) throw tooDeep(this.#file, this.#line);
      this.#blocks.push(column);
    } else if (type?.endsWith("scalar")) {
      this.#add(1, shortestValue(lexeme));
      this.#endValue();
      this.#lastScalar = lexeme;
      if (this.#inRoleGroups) this.#addRange(lexeme);
    }
    const depth = this.#blocks.length + this.#brackets;
    if (type === "map-value-ind" && depth <= 2) {
      this.#inRoleGroups = depth === 2 && /^["']?roleGroups["']?$/i.test(this.#lastScalar);
    }
  }

  #addRange(lexeme: string): void {
    this.#rangeHosts += Math.max(0, hostRangeOf(lexeme)?.count ?? 0);
    if (this.#rangeHosts <= LIMITS.rangeHosts) return;
    throw refusal(sourceAt(this.#file, this.#line, "spec.roleGroups"), ...TOO_MANY_HOSTS);
  }

  /** A value that starts on a later line than its anchor is a block, which ends by its indentation. */
  #endValue(): void {
    const anchor = this.#open.at(-1);
    if (anchor?.brackets === this.#brackets && (anchor.line === this.#line || anchor.brackets > 0)) this.#closeAnchor();
  }

  #closeAnchor(): void {
    const anchor = this.#open.pop();
    if (!anchor) return;
    this.#sizes.set(anchor.name, {
      values: this.#values - anchor.values,
      characters: this.#characters - anchor.characters,
    });
  }

  #add(values: number, characters: number): void {
    if (this.#blocks.length + this.#brackets > LIMITS.depth) throw tooDeep(this.#file, this.#line);
    this.#values += values;
    this.#characters += characters;
    refuseExpansion(this.#values, this.#characters, this.#file, this.#line);
  }
}

/**
 * The least length of a scalar's value. Indentation and quotes do not count, and an escape takes up to ten characters.
 */
function shortestValue(lexeme: string): number {
  if (!/[\n\\]|''/.test(lexeme)) return Math.max(0, lexeme.length - 2);
  let visible = 0;
  for (let at = 0; at < lexeme.length; at++) if (lexeme.charCodeAt(at) > 32) visible++;
  return /^["']/.test(lexeme) ? Math.floor(Math.max(0, visible - 2) / 10) : visible;
}
