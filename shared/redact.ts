import type { Problem } from "./gen/kkctl/v1/common_pb.ts";

export type Redactor = (text: string) => string;

export const REDACTED = "[redacted]";

// A shorter piece of a secret would match too much ordinary text.
const SHORTEST_PIECE = 6;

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

export function redactProblem(found: Problem, redact: Redactor): Problem {
  return { ...found, message: redact(found.message), remedy: redact(found.remedy) };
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

function formsOf(secret: string): string[] {
  const bytes = Buffer.from(secret);
  const json = JSON.stringify(secret).slice(1, -1);
  // Logs and diffs come line by line.
  const lines = secret.split("\n").map((line) => line.trim());
  const pieces = [...lines, ...base64Pieces(bytes, "base64"), ...base64Pieces(bytes, "base64url")];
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

/** Inside longer text, such as `user:password`, a secret encodes in one of three ways, by where it starts. */
function base64Pieces(bytes: Buffer, encoding: "base64" | "base64url"): string[] {
  return [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), bytes])
      .toString(encoding)
      .slice(Math.ceil((offset * 8) / 6), Math.floor(((offset + bytes.length) * 8) / 6)),
  );
}
