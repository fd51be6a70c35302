import { nearest, type Report } from "../mistakes.ts";
import type { FieldPath } from "../plan.ts";
import { unlessBroken } from "../read/salvage.ts";
import type { Spec } from "../schema/document.ts";
import type { Selector } from "../schema/nodes.ts";
import { each, eachRepeat } from "./check.ts";

interface Selective {
  readonly select?: Selector;
}

export function contentOrSource({ files }: Spec, report: Report): void {
  each(files, ({ content, source }, index) => {
    if (content !== undefined && source !== undefined) {
      report(["files", index, "source"], "the file has both `content` and `source`", "Keep one of the two.");
    } else if (content === undefined && source === undefined) {
      report(["files", index], "the file has no `content` and no `source`", 'Add one; `content: ""` is an empty file.');
    }
  });
}

export function uniqueFilePaths(spec: Spec, report: Report): void {
  const earlier = new Map<string, number[]>();
  each(spec.files, ({ path, select }, index) => {
    const others = earlier.get(path) ?? [];
    earlier.set(path, others);
    const clash = others.find((other) => shareNodes(spec, select, spec.files[other]?.select));
    others.push(index);
    if (clash === undefined) return;
    const remedy = "Keep one, or give them selectors that match different nodes.";
    report(["files", index, "path"], `files[${clash}] also writes ${path} on the same nodes`, remedy);
  });
}

/** Operating systems are not known yet, so selectors that name different ones count as apart. */
function shareNodes({ nodes }: Spec, first: Selector = {}, second: Selector = {}): boolean {
  if (first.os && second.os && !first.os.some((id) => second.os?.includes(id))) return false;
  return nodes.some((node) =>
    [first, second].every(
      ({ nodes: names, roles, labels = {} }) =>
        (names?.includes(node.name) ?? true) &&
        (roles?.some((role) => node.roles.includes(role)) ?? true) &&
        Object.entries(labels).every(([key, value]) => node.labels[key] === value),
    ),
  );
}

export function uniqueEntries(spec: Spec, report: Report): void {
  const lists: [FieldPath, () => readonly (Selective & { name: string })[]][] = [
    [["services"], () => spec.services],
    [["checks"], () => spec.checks],
    [["hooks", "before"], () => spec.hooks.before],
    [["hooks", "after"], () => spec.hooks.after],
  ];
  each(lists, ([path, entries]) =>
    eachRepeat(
      entries(),
      ({ name, select }) => JSON.stringify([name, select]),
      ({ name }, index) => report([...path, index], `"${name}" is listed twice`, "Keep one, or rename it."),
    ),
  );
}

export function selectorsNameNodes(spec: Spec, report: Report): void {
  if (spec.nodes.length === 0) return;
  const names = new Set(spec.nodes.map(({ name }) => name));
  const lists: [FieldPath, () => readonly Selective[]][] = [
    [["files"], () => spec.files],
    [["packages"], () => spec.packages],
    [["services"], () => spec.services],
    [["checks"], () => spec.checks],
    [["hooks", "before"], () => spec.hooks.before],
    [["hooks", "after"], () => spec.hooks.after],
    [["images", "prepull"], () => spec.images.prepull],
  ];
  let guesses = 20; // each compares with every name
  const checkNames = (selected: readonly string[], path: FieldPath): void =>
    each(selected, (name, index) => {
      if (names.has(name)) return;
      const guess = guesses-- > 0 ? nearest(name, names) : undefined;
      const remedy = guess ? `Did you mean "${guess}"?` : "Name a node of this plan.";
      report([...path, "select", "nodes", index], `no node is named "${name}"`, remedy);
    });
  for (const [path, entries] of lists) {
    unlessBroken(() => each(entries(), ({ select }, index) => checkNames(select?.nodes ?? [], [...path, index])));
  }
}
