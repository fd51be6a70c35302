import { posix } from "node:path";
import * as z from "zod";
import { KkError } from "../../shared/errors.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";

/** A program that prints a secret. */
export interface SecretProgram {
  exec: string[];
  dir?: string;
  timeout?: string;
}

/** A value in the plan, or where kkctl reads it from. By the time a coordinator sees it, it is a string. */
export type Text = string | { env: string } | { file: string } | SecretProgram;

/** A path on the operator's machine. A field must have this schema for an overlay's path to start at the overlay. */
export const localPath = z.string().min(1);

export const text = z.union([
  z.string().min(1),
  z.strictObject({ env: z.string().min(1) }),
  z.strictObject({ file: localPath }),
  z.strictObject({
    exec: z.array(z.string()).min(1),
    dir: localPath.optional(),
    timeout: matching(/^[1-9]\d{0,3}[sm]$/, "a time-out", "Write one such as 30s or 10m.").optional(),
  }),
]);

const PEM_FIELDS = new Set(["key", "ca", "cert", "clientCert", "clientKey", "publicKey"]);
export const PEM_START = "-----BEGIN ";

export const port = z.int().min(1).max(65535);

export const absolutePath = parsed((path) => {
  if (path.startsWith("/") && !/[\0\n]/.test(path) && !path.split("/").includes("..")) {
    return posix.resolve(path);
  }
  throw new InvalidValue(`${JSON.stringify(path)} is not an absolute path`, 'Start it with "/" and leave out "..".');
});

const SECONDS_PER_UNIT: Partial<Record<string, number>> = { s: 1, m: 60, h: 3600, d: 86_400 };

/** `90s`, `5m`, `12h` or `30d`, as seconds. */
export const duration = parsed((value) => {
  const match = /^([1-9]\d{0,5})([smhd])$/.exec(value);
  if (!match) throw new InvalidValue(`"${value}" is not a duration`, "Write one such as 90s, 5m, 12h or 30d.");
  return Number(match[1]) * (SECONDS_PER_UNIT[match[2] ?? ""] ?? 1);
});

export const httpUrl = parsed((value) => {
  if (/^https?:\/\//i.test(value) && URL.canParse(value)) return new URL(value);
  throw new InvalidValue("this is not an HTTP or HTTPS URL", "Write one such as https://host:8443/path.");
});

/** Settings that belong to another program and are passed on as they are. */
export const passThrough = z.record(z.string(), z.json()).default({});

/** A schema for text that becomes a typed value. `parse` throws InvalidValue for text that does not. */
export function parsed<Value>(parse: (text: string) => Value): z.ZodType<Value, string> {
  return z.string().transform((text, context): Value => {
    try {
      return parse(text);
    } catch (caught) {
      if (!(caught instanceof InvalidValue)) throw caught;
      context.addIssue({ code: "custom", message: caught.message, params: { remedy: caught.remedy } });
      return z.NEVER;
    }
  });
}

/** A schema for text that matches a pattern. `what` completes the message "… is not". */
export function matching(pattern: RegExp, what: string, remedy: string): z.ZodType<string, string> {
  return parsed((text) => {
    if (pattern.test(text)) return text;
    throw new InvalidValue(`${JSON.stringify(text)} is not ${what}`, remedy);
  });
}

/**
 * Whether a field takes PEM, so that any other string in it is a file's path. A chart's values never count, as they can
 * have any name.
 */
export function holdsPem(path: readonly (string | number)[]): boolean {
  return PEM_FIELDS.has(String(path.at(-1))) && path.at(-2) !== "secretValues";
}

/** The value of a `Text`. It throws if the file or variable has not been read. */
export function textOf(value: Text): string {
  if (typeof value === "string") return value;
  throw new KkError({
    code: "input-unreadable",
    message: `${originOf(value)} was not read`,
    remedy: "Send the plan with kkctl, which reads the files and variables that it names.",
  });
}

/** Names where a value is read from. A program's arguments are left out, as they may hold a secret. */
export function originOf(value: Exclude<Text, string>): string {
  if ("exec" in value) return `the output of ${programName(value)}`;
  return "env" in value ? `the variable ${value.env}` : `the file ${value.file}`;
}

/** The first word of the program, which is all of it unless a whole command line was given as one item. */
export function programName({ exec: [program = ""] }: SecretProgram): string {
  return /^\S*/.exec(program)?.[0] || '""';
}
