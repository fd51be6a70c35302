import type { Problem } from "./gen/kkctl/v1/common_pb.ts";
import type { Step } from "./gen/kkctl/v1/step_pb.ts";

export type Redactor = (text: string) => string;

export const REDACTED = "[redacted]";

// A shorter piece of a secret would match too much ordinary text.
const SHORTEST_PIECE = 6;
/** A longer word is also looked for in parts, as a program may print part of a key in base64. */
const LONGEST_WHOLE_WORD = 80;
const WORD = /[^\s=:"'`,;@<>(){}[\]]+/g;
const SECRET_NAME = /pass|pwd?\b|secret|token|key|pin\b|auth/i;

/** Blanks each secret as it is, and as base64, a URL or a quoted string would hold it. */
export function createRedactor(secrets: Iterable<string>): Redactor {
  const values = [...secrets];
  let forms: string[] | undefined;
  return (text: string): string => {
    if (text === "") return text;
    forms ??= [...new Set(values.flatMap(formsOf))].filter((form) => form.trim() !== "");
    return blank(text, forms);
  };
}

/**
 * Like `createRedactor`, but also blanks the values of the settings in a secret, which a program may print on their
 * own.
 */
export function createOutputRedactor(secrets: readonly string[]): Redactor {
  const redact = createRedactor(secrets);
  let values: string[] | undefined;
  return (text: string): string => {
    values ??= [...new Set(secrets.flatMap(valuesIn))];
    return blank(redact(text), values);
  };
}

/** Blanks each line and each word that a secret too long for `createRedactor` has. */
export function createTextRedactor(secret: Buffer): Redactor {
  let index: { readonly pieces: Set<string>; readonly long: string } | undefined;
  const isSecret = (piece: string): boolean => {
    if (piece.length < SHORTEST_PIECE) return false;
    if (!index) {
      const text = secret.toString();
      const words = text.match(WORD) ?? [];
      const long = words.filter(({ length }) => length > LONGEST_WHOLE_WORD).join("\n");
      index = { pieces: new Set([...text.split("\n").map((line) => line.trim()), ...words]), long };
    }
    return index.pieces.has(piece) || (piece.length >= 2 * SHORTEST_PIECE && index.long.includes(piece));
  };
  const blankLine = (line: string): string =>
    isSecret(line.trim()) ? REDACTED : line.replace(WORD, (word) => (isSecret(word) ? REDACTED : word));
  return (text: string): string => text.split("\n").map(blankLine).join("\n");
}

/** The values of a hook's variables, but for short ones whose names do not say that they are secret. */
export function environmentSecrets(env: Readonly<Record<string, string>>): string[] {
  return Object.entries(env).flatMap(([name, value]) =>
    name !== "KKCTL_NODE" && isWorthBlanking(name, value) ? [value] : [],
  );
}

export function redactProblem(found: Problem, redact: Redactor): Problem {
  return { ...found, message: redact(found.message), remedy: redact(found.remedy) };
}

/** The whole of a secret, in each way that a file or a message can hold it. */
export function spellingsOf(secret: string): string[] {
  const bytes = Buffer.from(secret);
  const json = JSON.stringify(secret).slice(1, -1);
  const pieces = [...base64Pieces(bytes, "base64"), ...base64Pieces(bytes, "base64url")];
  return [
    secret,
    json,
    JSON.stringify(json).slice(1, -1),
    json.replace(/[<>&]/g, (character) => `\\u00${character.charCodeAt(0).toString(16)}`), // Go's JSON
    secret.replaceAll("'", "''"),
    secret.replaceAll("'", "'\\''"),
    json.replaceAll("%", "%%"), // a systemd unit
    encodeURIComponent(bytes.toString()),
    new URLSearchParams({ v: secret }).toString().slice(2),
    Object.assign(new URL("http://host"), { password: secret }).password,
    bytes.toString("base64"),
    ...pieces.filter((piece) => piece.length >= SHORTEST_PIECE),
  ];
}

/** The secrets that these steps hold whole. A node is told of no others, not even to blank them. */
export function secretsIn(steps: readonly Step[], secrets: readonly string[]): string[] {
  if (secrets.length === 0) return [];
  const text = steps.flatMap(({ kind }) => textsIn(kind.value)).join("\n");
  // YAML indents the lines of a value.
  const holdsLines = (secret: string): boolean => secret.split("\n").every((line) => text.includes(line.trim()));
  return secrets.filter((secret) => holdsLines(secret) || spellingsOf(secret).some((form) => text.includes(form)));
}

/** Finds every match before replacing any, so that secrets that overlap leave nothing showing. */
function blank(text: string, forms: readonly string[]): string {
  const spans: [number, number][] = [];
  for (const form of forms) {
    for (let at = text.indexOf(form); at >= 0; at = text.indexOf(form, at + 1)) spans.push([at, at + form.length]);
  }
  let result = "";
  let done = 0;
  for (const [start, end] of spans.sort(([a], [b]) => a - b)) {
    if (start >= done) result += text.slice(done, start) + REDACTED;
    done = Math.max(done, end);
  }
  return result + text.slice(done);
}

function isWorthBlanking(name: string, value: string): boolean {
  return value.length >= (SECRET_NAME.test(name) ? 1 : SHORTEST_PIECE) && !/^(true|false|yes|no|\d)$/i.test(value);
}

/** What follows the first `=` or `:` of each line, or its first word, whole and word by word. */
function valuesIn(secret: string): string[] {
  const settings = [/^([^=:\n]*)[=:](.*)$/gm, /^[ \t]*(\w[\w.-]*)[ \t]+([^=:\s].*)$/gm];
  return settings
    .flatMap((setting) => [...secret.matchAll(setting)])
    .flatMap(([, name = "", rest = ""]) => {
      const value = rest.trim().replace(/^(["'])(.*)\1[,;]?$/, "$2");
      const words = (value.match(WORD) ?? []).filter(({ length }) => length >= SHORTEST_PIECE);
      return isWorthBlanking(name, value) && /\w/.test(value) ? [value, ...words] : words;
    });
}

function formsOf(secret: string): string[] {
  // Logs and diffs come line by line.
  const lines = secret.split("\n").map((line) => line.trim());
  return [...spellingsOf(secret), ...lines.filter((line) => line.length >= SHORTEST_PIECE)];
}

/** Inside longer text, such as `user:password`, a secret encodes in one of three ways, by where it starts. */
function base64Pieces(bytes: Buffer, encoding: "base64" | "base64url"): string[] {
  return [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), bytes])
      .toString(encoding)
      .slice(Math.ceil((offset * 8) / 6), Math.floor(((offset + bytes.length) * 8) / 6)),
  );
}

function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  if (value instanceof Uint8Array) return [Buffer.from(value).toString()];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(textsIn) : [];
}
