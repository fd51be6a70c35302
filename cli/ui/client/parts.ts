import { formatDuration } from "../../output/words.ts";
import type { NodeView, ProblemView, RunView } from "../model.ts";
import { type Child, h } from "./dom.ts";

/** `selected` is the key of the node that the address names. */
export interface Page {
  readonly element: HTMLElement;
  draw(fleet: Fleet, selected: string): void;
}

export interface Fleet {
  /** Undefined until the coordinator has answered. */
  nodes?: Map<string, NodeView>;
  runs?: readonly RunView[];
}

const MOST_NAMES = 8;

export const nodeLink = (key: string): string => `#/nodes/${encodeURIComponent(key)}`;
export const runLink = (id: string): string => `#/runs/${encodeURIComponent(id)}`;

export function badge(state: string): HTMLElement {
  return h("span", { class: "badge", "data-state": state }, state.replace("-", " "));
}

export function section(title: string, ...children: Child[]): HTMLElement {
  return h("section", {}, h("h3", {}, title), children);
}

export function quiet(text: string): HTMLElement {
  return h("p", { class: "quiet" }, text);
}

export function pairs(rows: readonly (readonly [string, string])[]): HTMLElement {
  const filled = rows.filter(([, value]) => value !== "");
  return h("dl", {}, ...filled.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

export function someNames(names: readonly string[]): string {
  const rest = names.length - MOST_NAMES;
  return names.slice(0, MOST_NAMES).join(", ") + (rest > 0 ? ` and ${rest} more` : "");
}

export function problemCard({ code, message, remedy, nodes, step, place, warning }: ProblemView): HTMLElement {
  return h(
    "article",
    { class: "problem", "data-state": warning ? "drifted" : "failed" },
    h("h4", {}, nodes.length > 0 ? `${code} on ${someNames(nodes)}` : code),
    h("pre", {}, message),
    pairs([
      ["Step", step],
      ["Plan", place],
      ["Remedy", remedy],
    ]),
  );
}

export function runTitle({ operation, plan, revision }: RunView): string {
  return `${operation} ${plan}${revision > 0 ? `, revision ${revision}` : ""}`;
}

export function timeOf(unixMs: number): string {
  return unixMs === 0 ? "never" : new Date(unixMs).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}

export function spanOf(ms: number): string {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  return ms < 10_000 ? `${(ms / 1000).toFixed(1)}s` : formatDuration(ms);
}
