import { isUtf8 } from "node:buffer";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { LIMITS } from "../../plan/limits.ts";
import type { FieldPath } from "../../plan/mistakes.ts";
import { decodeText } from "../../plan/read/decode.ts";
import type { PlanDocument } from "../../plan/schema/document.ts";
import { holdsPem, originOf, PEM_START, type Text } from "../../plan/schema/fields.ts";
import type { TextField } from "../../plan/secrets.ts";
import { KkError } from "../../shared/errors.ts";
import { regularFile } from "../../shared/input-file.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { readNamed, resolvePlanPath, whyUnreadable } from "./files.ts";
import type { LoadedPlan } from "./read-plan.ts";
import { outputOf } from "./secret-program.ts";

type FileEntry = NonNullable<PlanDocument["spec"]["files"]>[number];

/** Larger sources travel as blobs, and their changes are shown without a diff. */
const MOST_INLINED_BYTES = 256 * 1024;
const MOST_SECRET_BYTES = 1024 * 1024;
const CHECK_PATH = "Check the path. It is relative to the folder of the file that has it.";

/** The value of a field that may name a variable, a file or a program. Throws InvalidValue. */
export async function readText({ key, value, path }: TextField, folder: string): Promise<string> {
  if (typeof value === "string") return value;
  const origin = "file" in value ? resolvePlanPath(folder, value.file) : originOf(value);
  let text: string;
  if ("env" in value) text = readVariable(value.env);
  else if ("file" in value) text = await readSecretFile(value.file, folder);
  else text = secretIn(await outputOf(value, folder, MOST_SECRET_BYTES), origin, "Have the program print the value.");
  if (!holdsPem(path) || text.includes(PEM_START)) return text;
  throw new InvalidValue(`${origin} is not PEM, as ${key} must be`, `Give text that starts with ${PEM_START}`);
}

function readVariable(name: string): string {
  const value = process.env[name];
  if (typeof value === "string" && value !== "") return value;
  throw new InvalidValue(`the variable ${name} is ${value === "" ? "empty" : "not set"}`, `Export ${name} first.`);
}

async function readSecretFile(written: string, folder: string): Promise<string> {
  const path = resolvePlanPath(folder, written);
  // The value may be a key that lost its PEM armour, which must not be quoted back.
  const shown = /\n|[A-Za-z0-9+=]{40}/.test(written) ? "the value is not PEM, and as a path it" : path;
  return secretIn(await readFileUpTo(path, MOST_SECRET_BYTES, shown), shown, "Put the value in it.");
}

function secretIn(bytes: Uint8Array, shown: string, remedyIfEmpty: string): string {
  const text = bytes.length > MOST_SECRET_BYTES ? undefined : decodeText(bytes);
  if (text === undefined) throw new InvalidValue(`${shown} is not text of up to 1 MiB`, "Give keys as PEM.");
  if (text.trim() === "") throw new InvalidValue(`${shown} is empty`, remedyIfEmpty);
  // An editor or `echo` ends a password with a line end that is no part of it.
  return text.includes(PEM_START) ? text.replaceAll("\r\n", "\n") : text.replace(/\r?\n$/, "");
}

/** Turns a small text `source` into `content`, and makes sure that any other can be read. Throws InvalidValue. */
export async function inlineSource(entry: FileEntry, folder: string): Promise<void> {
  if (entry.source === undefined) return;
  const path = resolvePlanPath(folder, entry.source);
  const bytes = await readFileUpTo(path, MOST_INLINED_BYTES, path);
  if (bytes.length <= MOST_INLINED_BYTES && isUtf8(bytes)) {
    entry.content = bytes.toString();
    delete entry.source;
  } else if (entry.block) {
    throw new InvalidValue(`${path} is not UTF-8 text of up to 256 KiB, as a block must be`, "Leave `block` out.");
  } else {
    await regularFile(path).catch((caught: unknown) => {
      throw new InvalidValue(
        whyUnreadable(path, caught),
        "A source that is large or binary is read twice: save it first.",
      );
    });
  }
}

async function readFileUpTo(path: string, most: number, shown: string): Promise<Buffer> {
  try {
    return await readNamed(path, most);
  } catch (caught) {
    throw new InvalidValue(whyUnreadable(shown, caught), CHECK_PATH);
  }
}

/** Turns an add-on's `file`, or the YAML files of that folder in the order of their names, into `content`. */
export async function inlineYaml(entry: { content?: string; file?: string }, folder: string): Promise<void> {
  if (entry.file === undefined) return;
  const path = resolvePlanPath(folder, entry.file);
  const names = (await readdir(path).catch(() => undefined))?.filter((name) => /\.(ya?ml|json)$/.test(name)).sort();
  if (names?.length === 0) throw new InvalidValue(`${path} has no YAML files`, CHECK_PATH);
  const texts: string[] = [];
  for (const file of names?.map((name) => join(path, name)) ?? [path]) {
    const bytes = await readFileUpTo(file, LIMITS.bytes, file);
    const text = bytes.length > LIMITS.bytes ? undefined : decodeText(bytes);
    if (text === undefined) throw new InvalidValue(`${file} is not text of up to 16 MiB`, "Give a YAML file.");
    texts.push(text);
  }
  entry.content = texts.join("\n---\n");
  delete entry.file;
}

/** Reads one field of a plan that was loaded without its secrets. */
export async function readField(
  { plan, folder }: Pick<LoadedPlan, "plan" | "folder">,
  path: FieldPath,
  value: Text,
): Promise<string> {
  try {
    return await readText({ path, key: String(path.at(-1)), value, parent: {} }, folder);
  } catch (caught) {
    if (!(caught instanceof InvalidValue)) throw caught;
    const { message, remedy } = caught;
    throw new KkError({ code: "input-unreadable", message, remedy, source: plan.locate(...path) });
  }
}
