import type { NodeView } from "../model.ts";
import { type Child, h } from "./dom.ts";
import { badge, pairs, problemCard, quiet, section, timeOf } from "./parts.ts";

const DIFF_CLASSES: Partial<Record<string, string>> = { "+": "added", "-": "removed", "@": "quiet" };

export function nodePanel(node: NodeView): Child {
  const { name, states, facts, health, drift, images } = node;
  const silent = states.includes("unreachable");
  const close = h("a", { href: "#/", class: "button", "data-key": "close", "aria-label": "Close" }, "Esc");
  return [
    h("header", {}, h("h2", {}, name), states.map(badge), close),
    health.length > 0 && section("Health", health.map(problemCard)),
    section(
      "Drift",
      drift.length === 0 && quiet(silent ? "Unknown while the node does not answer." : "None."),
      drift.map(({ summary, diff }) => h("div", { class: "change" }, h("p", {}, summary), diff !== "" && diffOf(diff))),
    ),
    section("Facts", pairs([...facts, ["Last seen", silent ? timeOf(node.lastSeen) : ""]])),
    section(
      "Images",
      images.length === 0 && quiet("The plan puts none here."),
      h("ul", { class: "images" }, ...images.map(({ ref, missing }) => h("li", {}, ref, missing && badge("drifted")))),
    ),
  ];
}

function diffOf(diff: string): HTMLElement {
  const lines = diff.replace(/\n$/, "").split("\n");
  return h("pre", { class: "diff" }, ...lines.map((line) => h("span", { class: DIFF_CLASSES[line.charAt(0)] }, line)));
}
