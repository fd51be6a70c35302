import { formatDuration } from "../../../shared/words.ts";
import type { ProblemView, RunView } from "../model.ts";
import { type Address, nodeLink, runLink } from "./address.ts";
import { type Child, h } from "./dom.ts";
import type { FleetRecord } from "./fleet-record.ts";

export interface Page {
  readonly element: HTMLElement;
  draw(fleet: FleetRecord, address: Address): void;
}

/** What a page may ask of the application around it. */
export interface Shell {
  /** Draws the page again soon. */
  changed(): void;
  /** Changes the address in place, so that Back does not step through every key that was typed. */
  refine(change: (address: Address) => Partial<Address>): void;
}

const MOST_NAMES = 12;
const MOST_RECENT = 5;
const LONGEST_NAME = 40;

export function badge(state: string, text = state): HTMLElement {
  return h("span", { class: "badge", "data-state": state }, text);
}

export function section(title: string, ...children: Child[]): HTMLElement {
  return h("section", { "data-key": title }, h("h3", {}, title), children);
}

export function quiet(...children: Child[]): HTMLElement {
  return h("p", { class: "quiet" }, children);
}

export function link(href: string, text: string): HTMLElement {
  return h("a", { class: "link", href }, text);
}

export function pairs(rows: readonly (readonly [string, string])[]): HTMLElement {
  const filled = rows.filter(([, value]) => value !== "");
  return h("dl", {}, ...filled.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

export function nodeLinks(plan: string, names: readonly string[]): Child {
  const links = names.slice(0, MOST_NAMES).map((name, index) => [index > 0 && ", ", link(nodeLink(plan, name), name)]);
  return [links, names.length > MOST_NAMES && ` and ${names.length - MOST_NAMES} more`];
}

/** A problem as a card. Given a plan, it names the problem's nodes and links to them. */
export function problemCard(problem: ProblemView, plan?: string): HTMLElement {
  const { code, message, remedy, nodes, step, place, warning } = problem;
  const where = plan !== undefined && nodes.length > 0 && [" on ", nodeLinks(plan, nodes)];
  return h(
    "article",
    { class: "problem", "data-state": warning ? "warning" : "failed" },
    h("h4", {}, warning && "warning: ", code, where),
    h("pre", {}, message),
    pairs([
      ["Step", step],
      ["Plan", place],
      ["Remedy", remedy],
    ]),
  );
}

/** A row of a list beside the grid. */
export function entry(href: string, title: string, mark: HTMLElement, detail: string): HTMLElement {
  return h("a", { class: "entry", href, "data-key": href }, h("b", {}, title), mark, h("small", {}, detail));
}

/** Lists the newest runs. Given a node, each link opens the run at that node's steps and log. */
export function recentRuns(runs: readonly RunView[] | undefined, node = ""): Child {
  if (!runs) return quiet("Not known yet.");
  const entries = runs.slice(0, MOST_RECENT).map(({ id, subject, state, verdict, started, operator, effect }) => {
    const detail = [effect, timeOf(started), operator].filter(Boolean).join(" · ");
    return entry(runLink(id, node), subject, badge(state, verdict), detail);
  });
  return [entries, runs.length > MOST_RECENT && link("#/runs", "All runs")];
}

/** A field that is kept in the address. */
export function filterField(shell: Shell, hint: string): HTMLInputElement {
  const field = h("input", { type: "search", placeholder: hint, "aria-label": hint });
  field.addEventListener("input", () => shell.refine(() => ({ filter: field.value })));
  return field;
}

/** Gives the style sheet the room that these names need. A longer one wraps. */
export function fitNames(element: HTMLElement, names: readonly string[]): void {
  const longest = names.reduce((most, { length }) => Math.max(most, length), 0);
  element.style.setProperty("--name", `${Math.min(longest, LONGEST_NAME)}ch`);
}

/** A local time with its zone, since the CLI's times are in UTC. */
export function timeOf(unixMs: number): string {
  return unixMs === 0 ? "never" : new Date(unixMs).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
}

export function spanOf(ms: number): string {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  return ms < 10_000 ? `${(ms / 1000).toFixed(1)}s` : formatDuration(ms);
}
