import { markerLines } from "../../shared/marked-block.ts";
import { type FieldPath, nearest, type Report } from "../mistakes.ts";
import { hasRolesAndLabels } from "../model/selectors.ts";
import { unlessBroken } from "../read/salvage.ts";
import type { Spec } from "../schema/document.ts";
import { PLAN_BLOCK } from "../schema/host-settings.ts";
import type { PlanNode, Selector } from "../schema/nodes.ts";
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

/** Refuses a block that holds a marker line. That would end it early, and the rest would pile up at every apply. */
export function blocksHaveNoMarkers({ files }: Spec, report: Report): void {
  const markers: string[] = markerLines(PLAN_BLOCK);
  each(files, ({ block, content = "" }, index) => {
    if (!block || !content.split("\n").some((line) => markers.includes(line.trim()))) return;
    report(["files", index, "content"], "the block holds one of its own marker lines", "Take it out: kkctl adds them.");
  });
}

/** Refuses a mode or an owner on a block, since the file around it is someone else's. */
export function blocksLeaveAccessAlone({ files }: Spec, report: Report): void {
  each(files, (file, index) => {
    for (const field of ["mode", "owner", "group", "sensitive"] as const) {
      if (!file.block || file[field] === undefined || file[field] === false) continue;
      const message = `a block cannot have \`${field}\`, as it leaves the file's mode and owner alone`;
      report(["files", index, field], message, "Remove it, or leave `block` out and give the whole file.");
    }
  });
}

export function uniqueFilePaths({ files, nodes }: Spec, report: Report): void {
  const byPath = new Map<string, number[]>();
  each(files, ({ path }, index) => void (byPath.get(path)?.push(index) ?? byPath.set(path, [index])));
  const byName = new Map<string, PlanNode>();
  each(nodes, (node) => void byName.set(node.name, node));
  for (const [path, indexes] of [...byPath].filter(([, { length }]) => length > 1)) {
    const writers = new Map<PlanNode, number[]>();
    each(indexes, (index) => {
      const { select } = files[index] ?? {};
      const named = select?.nodes
        ? [...new Set(select.nodes)].flatMap((name) => byName.get(name) ?? [])
        : byName.values();
      for (const node of [...named].filter((one) => hasRolesAndLabels(one, select))) {
        const earlier = writers.get(node) ?? [];
        const clash = earlier.find((other) => shareSystems(select, files[other]?.select));
        writers.set(node, [...earlier, index]);
        if (clash === undefined) continue;
        const remedy = "Keep one, or give them selectors that match different nodes.";
        report(["files", index, "path"], `files[${clash}] also writes ${path} on ${node.name}`, remedy);
        break;
      }
    });
  }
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

/** Every list whose entries take `select`. Each is read on demand, as it may have a mistake. */
export function selectiveLists(spec: Spec): [FieldPath, () => readonly Selective[]][] {
  return [
    [["pools"], () => spec.pools],
    [["files"], () => spec.files],
    [["packages"], () => spec.packages],
    [["services"], () => spec.services],
    [["checks"], () => spec.checks],
    [["hooks", "before"], () => spec.hooks.before],
    [["hooks", "after"], () => spec.hooks.after],
    [["scripts"], () => spec.scripts],
    [["images", "prepull"], () => spec.images.prepull],
  ];
}

export function selectorsNameNodes(spec: Spec, report: Report): void {
  if (spec.nodes.length === 0) return;
  const names = new Set(spec.nodes.map(({ name }) => name));
  let guesses = 20; // limited, as each guess is compared with every name
  const checkNames = (selected: readonly string[], path: FieldPath): void =>
    each(selected, (name, index) => {
      if (names.has(name)) return;
      const guess = guesses-- > 0 ? nearest(name, names) : undefined;
      const remedy = guess ? `Did you mean "${guess}"?` : "Name a node of this plan.";
      report([...path, "select", "nodes", index], `no node is named "${name}"`, remedy);
    });
  for (const [path, entries] of selectiveLists(spec)) {
    unlessBroken(() => each(entries(), ({ select }, index) => checkNames(select?.nodes ?? [], [...path, index])));
  }
}

/** Whether two selectors could match the same operating system. The nodes' own systems are not known yet. */
function shareSystems(first: Selector | undefined, second: Selector | undefined): boolean {
  return !first?.os || !second?.os || first.os.some((id) => second.os?.includes(id));
}
