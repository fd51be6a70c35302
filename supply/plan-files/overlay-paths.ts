import { existsSync } from "node:fs";
import { isAbsolute, relative, resolve } from "node:path";
import { Documents } from "../../kubekey/documents.ts";
import type { FieldPath } from "../../plan/mistakes.ts";
import { localPathsOf, textFieldsOf } from "../../plan/secrets.ts";
import type { ParsedPlan } from "../../plan/validate.ts";
import type { Sources } from "./sources.ts";

/**
 * Rewrites the relative paths that overlays in other folders have, so that all start at the first file's folder. They
 * stay relative, since the plan's digest must not depend on where its files are checked out. It says if any changed.
 */
export function rebaseOverlayPaths({ plan, document }: ParsedPlan, { files, folder, folders }: Sources): boolean {
  if ([...folders.values()].every((own) => own === folder)) return false;
  const { all, areForeign } = new Documents(files);
  const overlays = new Set(all.filter(({ kind }) => kind === "plan").map(({ file }) => file));
  const folderOf = (path: FieldPath): string => {
    const { file } = plan.locate(...path);
    return (overlays.has(file) && folders.get(file)) || folder;
  };
  // A program runs in its file's folder.
  for (const { path, value } of textFieldsOf(document.spec)) {
    if (typeof value === "object" && "exec" in value && folderOf(path) !== folder) value.dir ??= ".";
  }
  const moved = localPathsOf(document.spec).filter(({ path, value }) => {
    if (folderOf(path) === folder || isAbsolute(value) || /^~(\/|$)/.test(value)) return false;
    // Overlays on KubeKey's files have always found their files beside the first of those.
    return !(areForeign && path.at(-1) !== "dir" && existsSync(resolve(folder, value)));
  });
  for (const { path, parent, key, value } of moved)
    parent[key] = relative(folder, resolve(folderOf(path), value)) || ".";
  return moved.length > 0;
}
