import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { Note, Surroundings } from "../../kubekey/draft.ts";
import { formatNote } from "../../kubekey/write.ts";
import { readYaml, type YamlFile } from "../../plan/read/yaml.ts";
import { note } from "../../shared/terminal.ts";
import { matchesOs, type OsRelease } from "../../shared/values/os-release.ts";
import { readArgument, resolvePlanPath } from "./files.ts";

export interface Sources {
  readonly files: readonly [YamlFile, ...YamlFile[]];
  /** The folder of the first file. */
  readonly folder: string;
}

const LABELS = { note: "note", differs: "not imported", missing: "to add" } as const;

/** Reads the YAML files that the arguments name. An argument that is no file's name is split at its commas. */
export async function readSources(args: readonly string[]): Promise<Sources> {
  const [first = "-", ...others] = args.flatMap((arg) => (existsSync(arg) ? arg : arg.split(",")));
  const read = async (path: string): Promise<YamlFile> => {
    const { file, bytes } = await readArgument(path);
    return readYaml(bytes, file);
  };
  const files: [YamlFile, ...YamlFile[]] = [await read(first)];
  for (const path of others) files.push(await read(path));
  // A pipe, such as the shell's <(…), has no folder of its own.
  const isPipe = first === "-" || /^\/(dev|proc)\/(.*\/)?(fd\/\d+|stdin)$/.test(first);
  return { files, folder: isPipe ? resolve() : dirname(resolve(first)) };
}

/** What the import of KubeKey's files needs to know of this machine. */
export function surroundingsAt(folder: string): Surroundings {
  return {
    zone: process.env.KKZONE,
    runs: runsHere,
    listFolder(path: string): string[] | undefined {
      try {
        return readdirSync(resolvePlanPath(folder, path));
      } catch {
        return undefined;
      }
    },
  };
}

export function printNotes(notes: readonly Note[]): void {
  for (const found of notes) note(`${LABELS[found.kind]}: ${formatNote(found)}`);
}

/** Whether this machine runs a distribution. The version `9` also means 9.4. */
export function runsHere(wanted: OsRelease): boolean {
  const text = osRelease();
  const field = (name: string): string => new RegExp(`^${name}="?([^"\\n]*)`, "m").exec(text)?.[1] ?? "";
  return matchesOs({ os: field("ID"), version: field("VERSION_ID") }, wanted);
}

function osRelease(): string {
  try {
    return readFileSync("/etc/os-release", "utf8");
  } catch {
    return "";
  }
}
