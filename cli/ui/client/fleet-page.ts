import { byName } from "../../output/words.ts";
import type { NodeView, RunView } from "../model.ts";
import { type Child, drawer, h } from "./dom.ts";
import { Grid } from "./grid.ts";
import { nodePanel } from "./node-panel.ts";
import { badge, type Fleet, nodeLink, type Page, quiet, runLink, runTitle, section, timeOf } from "./parts.ts";

const TROUBLES = ["unreachable", "unhealthy", "drifted", "behind"];
const TILES = {
  "": "Nodes",
  ok: "OK",
  drifted: "Drifted",
  behind: "Behind",
  unhealthy: "Unhealthy",
  unreachable: "Unreachable",
};
const MOST_LISTED = 6;

interface Side {
  readonly node?: NodeView;
  readonly troubled?: readonly NodeView[];
  readonly runs?: readonly RunView[];
}

export function fleetPage(changed: () => void): Page {
  let state = "";
  let shown = "";
  const grid = new Grid();
  const hint = "Filter by name, address, role or label";
  const search = h("input", { type: "search", placeholder: hint, "aria-label": hint, input: changed });
  const grouping = h("select", { "aria-label": "Group by", change: changed });
  const tiles = h("div", { class: "tiles" });
  const empty = h("p", { class: "empty" });
  const side = h("aside", { class: "card", "aria-label": "Details" });

  const choose = (name: string): void => {
    state = state === name ? "" : name;
    changed();
  };
  const drawTiles = drawer(tiles, ({ counts, chosen }: { counts: number[]; chosen: string }) =>
    Object.entries(TILES).map(([name, title], index) => {
      const marks = {
        "data-key": name || "all",
        "data-state": counts[index] ? name : "",
        "aria-pressed": chosen === name,
      };
      return h("button", { ...marks, click: () => choose(name) }, h("span", {}, title), h("b", {}, `${counts[index]}`));
    }),
  );
  const drawGroupings = drawer(grouping, (labels: string[]) =>
    ["plan", "role", ...labels.map((label) => `label ${label}`)].map((value) =>
      h("option", { value, selected: value === grouping.value || undefined }, `Group by ${value}`),
    ),
  );
  const drawSide = drawer(side, ({ node, ...rest }: Side) => (node ? nodePanel(node) : overview(rest)));

  function draw({ nodes, runs }: Fleet, selected: string): void {
    const all = [...(nodes?.values() ?? [])].sort((a, b) => byName(a.key, b.key));
    const inState = (name: string): NodeView[] => all.filter(({ states }) => name === "" || states.includes(name));
    const matching = inState(state).filter(matcher(search.value));
    drawTiles({ counts: Object.keys(TILES).map((name) => inState(name).length), chosen: state });
    drawGroupings([...new Set(all.flatMap(({ labels }) => Object.keys(labels)))].sort());
    grid.draw(matching, (node) => groupOf(node, grouping.value), selected);
    empty.hidden = matching.length > 0;
    empty.textContent =
      all.length > 0 ? "No node matches." : nodes ? "No plan has been applied yet." : "Asking the nodes…";
    const node = nodes?.get(selected);
    const troubled = [...new Set(TROUBLES.flatMap(inState))].slice(0, MOST_LISTED);
    const hadFocus = side.contains(document.activeElement);
    drawSide(node ? { node } : { troubled, runs: runs?.slice(0, MOST_LISTED) });
    if (hadFocus && selected !== shown) grid.focus(selected || shown);
    shown = selected;
  }

  const main = h("div", { class: "card" }, h("div", { class: "toolbar" }, search, grouping), grid.element, empty);
  return { element: h("div", {}, tiles, h("div", { class: "columns" }, main, side)), draw };
}

function matcher(query: string): (node: NodeView) => boolean {
  const words = query.toLowerCase().split(/\s+/);
  return ({ key, address, roles, labels }) => {
    const text = [key, address, ...roles, ...Object.entries(labels).map((pair) => pair.join("="))].join(" ");
    return words.every((word) => text.toLowerCase().includes(word));
  };
}

function groupOf({ plan, roles, labels }: NodeView, grouping: string): string {
  if (grouping === "role") return roles.join(", ") || "no role";
  if (!grouping.startsWith("label ")) return plan;
  const label = grouping.slice("label ".length);
  return Object.hasOwn(labels, label) ? `${label}=${labels[label]}` : `no ${label}`;
}

function overview({ troubled = [], runs = [] }: Side): Child {
  const entry = (href: string, title: string, state: string, detail: string): HTMLElement =>
    h("a", { class: "entry", href, "data-key": href }, h("b", {}, title), badge(state), h("small", {}, detail));
  const causeOf = ({ health, drift }: NodeView): string =>
    health[0]?.message ?? drift[0]?.summary ?? "It has not got its revision yet.";
  return [
    section(
      "Needs attention",
      troubled.length === 0 && quiet("Nothing."),
      troubled.map((node) => entry(nodeLink(node.key), node.name, node.states[0] ?? "", causeOf(node))),
    ),
    section(
      "Recent runs",
      runs.length === 0 && quiet("None yet."),
      runs.map((run) => entry(runLink(run.id), runTitle(run), run.state, `${timeOf(run.started)} · ${run.operator}`)),
    ),
  ];
}
