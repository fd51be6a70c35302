import type { NodeView, RunView } from "../model.ts";
import { runLink } from "./address.ts";
import { type Child, h } from "./dom.ts";
import { badge, link, pairs, problemCard, quiet, recentRuns, section, timeOf } from "./parts.ts";

const DIFF_CLASSES: Partial<Record<string, string>> = { "+": "added", "-": "removed", "@": "quiet" };
/** The two lines that name the file begin like a removal and an addition. */
const DIFF_HEADER = /^--- .*\n\+\+\+ .*\n/;

/** A node's details. `back` is the link that closes the panel. */
export function nodePanel(node: NodeView, runs: readonly RunView[] | undefined, back: string): Child {
  const { plan, name, states, facts, health, debt } = node;
  const silent = states.includes("unreachable");
  const ofPlan = runs?.filter((run) => run.plan === plan);
  return [
    header(name, states, back),
    health.length > 0 && section("Health", ...health.map((problem) => problemCard(problem))),
    debt && section("Unfinished work", debtCard(debt, name)),
    section("Drift", driftOf(node)),
    section(
      silent ? "Facts, as last seen" : "Facts",
      pairs([...facts, ["Last seen", silent ? timeOf(node.lastSeen) : ""]]),
    ),
    section("Images", imagesOf(node)),
    ofPlan?.length !== 0 && section(`Recent runs of ${plan}`, recentRuns(ofPlan, name)),
  ];
}

export function missingNodePanel(key: string, back: string): Child {
  return [header("Not found", [], back), quiet(`There is no node named ${key}. It may have left its plan.`)];
}

function header(title: string, states: readonly string[], back: string): HTMLElement {
  const close = h("a", { href: back, class: "button", title: "Esc" }, "Close");
  return h(
    "header",
    {},
    h("h2", {}, title),
    close,
    h("p", { class: "states" }, ...states.map((state) => badge(state))),
  );
}

function debtCard({ message, remedy, run }: NonNullable<NodeView["debt"]>, node: string): HTMLElement {
  return h(
    "article",
    { class: "problem", "data-state": "unfinished" },
    h("pre", {}, message),
    pairs([["Remedy", remedy]]),
    run && h("p", {}, link(runLink(run, node), `Run ${run}`)),
  );
}

function driftOf({ drift, driftCaveat }: NodeView): Child {
  if (drift.length === 0) return quiet(driftCaveat || "None.");
  const legend = [
    quiet(h("code", { class: "removed" }, "-"), " is on the node, and should not be."),
    quiet(h("code", { class: "added" }, "+"), " is missing from the node."),
  ];
  return [
    driftCaveat !== "" && quiet(driftCaveat),
    drift.some(({ diff }) => diff !== "") && h("div", { class: "legend" }, legend),
    drift.map(({ step, summary, diff }) =>
      h("div", { class: "change", "data-key": step }, h("p", {}, `To repair: ${summary}`), diff !== "" && diffOf(diff)),
    ),
  ];
}

function diffOf(diff: string): HTMLElement {
  const lines = diff.replace(DIFF_HEADER, "").replace(/\n$/, "").split("\n");
  return h("pre", { class: "diff" }, ...lines.map((line) => h("span", { class: DIFF_CLASSES[line.charAt(0)] }, line)));
}

function imagesOf({ images }: NodeView): Child {
  if (!images) return quiet("Not known until the node answers.");
  if (images.length === 0) return quiet("kkctl has put none here.");
  return h(
    "ul",
    { class: "images" },
    ...images.map(({ ref, missing }) => h("li", {}, ref, missing && badge("drifted"))),
  );
}
