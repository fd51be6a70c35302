import { unescape as percentDecode } from "node:querystring";
import { createRedactor, REDACTED, type Redactor } from "./redact.ts";

type Blank = (secret: string) => string;

/** A value that was only guessed to be a secret is not looked for elsewhere if it is shorter. */
const SHORTEST_GUESS = 6;

const NAME =
  "(?:pass(?:word|wd|phrase)?|secret|token|credential|authorization|auth|cookie|signature|" +
  "(?:api|access|account|private|secret|certificate|encryption)[-_]?key|key[-_]?data)s?";
const QUOTED = String.raw`"(?:\\.|[^"\\])*"|'(?:''|[^'])*'`;
const SECRET_NAME = new RegExp(`${NAME}$`, "i");
/** A line of YAML, TOML, INI or an environment file. */
const SETTING = /^(\s*(?:[-#;+]\s*)?(?:export\s+)?["']?([\w.-]+)["']?\s*[:=]\s*)(.*)$/;

/** The shapes of secrets. In each pattern, the first group stays and the second is the secret. */
const SHAPES = [
  /(-----BEGIN [A-Z ]*PRIVATE KEY-----)([\s\S]*?(?=-----END|$))/g,
  /(:\/\/[^\s:/@"]*:)(?!\d+(?:\/|[",]))([^\s"]+)(?=@)/g,
  /(:\/\/)([^\s:/@"]+)(?=@)/g,
  /(proxy["']?\s*[:=]\s*["']?[^\s:/@"]+:)(?!\/\/)([^\s"]+)(?=@)/gi,
  /(\bname: *["']?\w*(?:PASSWORD|SECRET|TOKEN|KEY)\w*["']?\s+value: *)(.+)/gi, // a pod's variable
  /(\b(?:Bearer|Basic) +)(?!realm=)([\w.~+/=-]{8,})/g,
  /()(\b[a-z0-9]{6}\.[a-z0-9]{16}\b)/g, // a bootstrap token
  /(\bK10[0-9a-f]{64}::)(\S+)/g, // a k3s token
  /()(\beyJ[\w-]+\.[\w-]+\.[\w-]*)/g, // a JSON web token
];
const INLINE = [
  new RegExp(String.raw`(${NAME}\\?["']?[ \t]*[:=][ \t]*\[?)(?!redacted\])(${QUOTED}|\\".*?\\"|[^\s\[{]\S*)`, "gi"),
  new RegExp(String.raw`(--[\w-]{0,40}${NAME}["']?[ \t]+)(${QUOTED}|[^\s-]\S*)`, "gi"),
];

/** Blanks these secrets, and then anything that has a secret's name or shape. */
export function createScrubber(secrets: Iterable<string>): Redactor {
  const redact = createRedactor(secrets);
  return (text) => scrub(redact(text), () => REDACTED);
}

/** The secrets in a configuration file, so that a log that repeats one without its name can be cleaned too. */
export function secretsIn(text: string): string[] {
  const found: string[] = [];
  scrub(text, (secret) => {
    const value = (new RegExp(QUOTED).exec(secret)?.[0].slice(1, -1) ?? secret).replace(/^(Bearer|Basic) /, "").trim();
    const login = /^[\x21-\x7e]+?:([\x20-\x7e]+)$/.exec(Buffer.from(value, "base64").toString("latin1"));
    found.push(value, percentDecode(value), value.replace(/\\(.)/g, "$1"), login?.[1] ?? "");
    return REDACTED;
  });
  return [...new Set(found)].filter((value) => value.length >= SHORTEST_GUESS && !value.includes(REDACTED));
}

/** Scrubs each string on its own, so that the result is still JSON. */
export function scrubbedJson(value: unknown, scrubText: Redactor, indent = 2): string {
  const replace = (key: string, item: unknown): unknown => {
    if (typeof item !== "string" && typeof item !== "number") return item;
    if (SECRET_NAME.test(key)) return REDACTED;
    return typeof item === "string" ? scrubText(item) : item;
  };
  return `${JSON.stringify(value, replace, indent)}\n`;
}

function scrub(text: string, blank: Blank): string {
  const replaceAll = (start: string, patterns: readonly RegExp[]): string =>
    patterns.reduce(
      (current, pattern) =>
        current.replace(pattern, (whole, kept: string, secret: string) =>
          isHarmless(secret) ? whole : kept + blank(secret),
        ),
      start,
    );
  const lines = blankSettings(replaceAll(text, SHAPES).split("\n"), blank);
  return lines.map((line) => replaceAll(line, INLINE)).join("\n");
}

function isHarmless(value: string): boolean {
  return /^(true|false|null|""|''|\{\}?|\[\]|\[redacted\]|),?$/.test(value.trim());
}

/** Blanks the whole value of a setting with a secret's name, over however many lines, and of any HTTP header. */
function blankSettings(lines: readonly string[], blank: Blank): string[] {
  let inHeaders = false;
  let continues: ((line: string) => boolean) | undefined;
  return lines.map((line) => {
    if (continues?.(line)) return line.replace(/\S.*/, (value) => blank(value));
    continues = undefined;
    if (/^\s*\[.*\]\s*(#.*)?$/.test(line)) inHeaders = /\.headers?\]/.test(line);
    const [, start = "", name = "", value = ""] = SETTING.exec(line) ?? [];
    if (name === "" || !(inHeaders || /^headers?$/.test(name) || SECRET_NAME.test(name))) return line;
    continues = continuationOf(value.trim(), line.search(/[^\s-]/));
    return isHarmless(value) ? line : start + blank(value);
  });
}

/** Tells, line by line, whether a value that starts so goes on. */
function continuationOf(value: string, indent: number): (line: string) => boolean {
  const fence = /^("""|''')/.exec(value)?.[0];
  const closer = fence ?? (value.startsWith("[") ? "]" : undefined);
  if (closer !== undefined) {
    let open = !value.slice(closer.length).includes(closer);
    return (line) => {
      const inside = open;
      open &&= !line.includes(closer);
      return inside;
    };
  }
  const isBelow = (line: string): boolean => line.search(value === "" ? /[^\s-]/ : /\S/) > indent;
  // With nothing after the colon, `authorization:` and its like hold further settings, which are judged by name.
  const holdsSettings = (line: string): boolean => isHarmless(value) && /^\s*(\[|["\w.-]+:(\s|$))/.test(line);
  return (line) => line.trim() === "" || (isBelow(line) && !holdsSettings(line));
}
