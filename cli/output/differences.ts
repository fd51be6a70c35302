import type { Change } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeChanges } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { hanging, printable } from "../../shared/terminal.ts";
import { byName, counted } from "../../shared/words.ts";
import { formatNodes } from "./problems.ts";
import type { Paint, Style } from "./terminal.ts";

interface Group {
  readonly nodes: string[];
  readonly changes: Change[];
}

const DIFF_STYLES: Partial<Record<string, Style>> = { "+": "green", "-": "red", "@": "cyan" };

/** Groups changes by the nodes that share them. Each is listed once, so one odd file does not split a whole group. */
export function groupChanges(nodes: readonly Pick<NodeChanges, "node" | "changes">[]): Group[] {
  const byChange = new Map<string, { change: Change; nodes: Set<string> }>();
  for (const { node, changes } of nodes.toSorted((a, b) => byName(a.node, b.node))) {
    for (const change of changes) {
      const key = JSON.stringify(changeJson(change));
      const shared = byChange.get(key) ?? { change, nodes: new Set() };
      byChange.set(key, shared);
      shared.nodes.add(node);
    }
  }
  const groups = new Map<string, Group>();
  for (const { change, nodes: names } of byChange.values()) {
    const key = [...names].join();
    const group = groups.get(key) ?? { nodes: [...names], changes: [] };
    groups.set(key, group);
    group.changes.push(change);
  }
  return [...groups.values()].sort((a, b) => b.nodes.length - a.nodes.length);
}

export function formatDifferences(
  nodes: readonly NodeChanges[],
  paint: Paint,
  summary: readonly string[] = [],
): string {
  if (nodes.length === 0) return "No differences.\n";
  const sections = groupChanges(nodes).map(({ nodes: names, changes }) => {
    const heading = `${formatNodes(names)}${names.length > 1 ? ` (${names.length} nodes)` : ""}:`;
    return `${paint("bold", heading)}\n${changes.map((change) => formatChange(change, paint)).join("")}\n`;
  });
  const all = nodes.flatMap(({ changes }) => changes);
  const restarts = [...new Set(all.flatMap((change) => change.restarts))];
  const irreversible = all.filter((change) => change.irreversible).length;
  const totals = [
    `${counted(all.length, "change")} on ${counted(nodes.length, "node")}.`,
    restarts.length > 0 ? `Restarts ${restarts.join(", ")}.` : "",
    irreversible > 0 ? `${irreversible} cannot be rolled back.` : "",
  ];
  const opening = summary.length > 0 ? `${printable(summary.join("\n"))}\n\n` : "";
  return `${opening}${sections.join("")}${totals.filter(Boolean).join(" ")}\n`;
}

/** Lists what a diff could not check. */
export function formatUnchecked(sentences: readonly string[]): string {
  return sentences.length === 0 ? "" : `\nNot checked:\n${sentences.map((line) => `  ${hanging(line)}\n`).join("")}`;
}

export function differencesJson(nodes: readonly NodeChanges[]): object[] {
  const sorted = nodes.toSorted((a, b) => byName(a.node, b.node));
  return sorted.map(({ node, changes }) => ({ name: node, changes: changes.map(changeJson) }));
}

export function changeJson({ step, summary, diff, restarts, irreversible }: Change): object {
  return { step, summary, diff, restarts, irreversible };
}

/** Formats a change: its summary and marks, with the unified diff beneath. */
export function formatChange({ summary, diff, restarts, irreversible }: Change, paint: Paint): string {
  const marks = [
    restarts.length > 0 ? paint("yellow", ` [restarts ${hanging(restarts.join(", "))}]`) : "",
    irreversible ? paint("red", " [irreversible]") : "",
  ];
  const lines = diff === "" ? [] : printable(diff).replace(/\n$/, "").split("\n");
  const body = lines.map((line) => {
    const style = DIFF_STYLES[line.charAt(0)];
    return `    ${style ? paint(style, line) : line}\n`;
  });
  return `  ${hanging(summary)}${marks.join("")}\n${body.join("")}`;
}
