import { extname } from "node:path";

/** A file as it was read, under the name that messages give it. */
export interface InputFile {
  readonly file: string;
  readonly bytes: Uint8Array;
}

/** A folder's files and subfolders by name. */
export interface Folder extends ReadonlyMap<string, InputFile | Folder> {}

const EXTENSIONS = ["", ".yml", ".yaml", ".json"];

/** The files in group_vars or host_vars that Ansible reads for a name, in order. Only the first entry found counts. */
export function varsFilesOf(folder: Folder, name: string): InputFile[] {
  const found = EXTENSIONS.map((extension) => folder.get(name + extension)).find(Boolean);
  return found ? filesIn(found, isRead) : [];
}

/** The files at or below an entry, in the order of their names. */
export function filesIn(entry: InputFile | Folder, wanted?: (name: string, isFile: boolean) => boolean): InputFile[] {
  if ("bytes" in entry) return [entry];
  return [...entry]
    .filter(([name, child]) => !/^\.|~$/.test(name) && (wanted?.(name, "bytes" in child) ?? true))
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .flatMap(([, child]) => filesIn(child, wanted));
}

function isRead(name: string, isFile: boolean): boolean {
  return isFile ? EXTENSIONS.includes(extname(name)) : extname(name) === "";
}
