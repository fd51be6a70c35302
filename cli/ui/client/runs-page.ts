import type { RunView } from "../model.ts";
import { drawer, h } from "./dom.ts";
import { badge, type Page, runLink, runTitle, spanOf, timeOf } from "./parts.ts";

const COLUMNS = ["Run", "State", "Started", "Took", "Nodes changed", "By", "Cause"];

export function runsPage(): Page {
  const element = h("div", { class: "card runs" });
  const drawRuns = drawer(element, (runs: readonly RunView[] | undefined) => {
    if (!runs?.length) return h("p", { class: "empty" }, runs ? "There are no runs yet." : "Loading…");
    const head = h("tr", {}, ...COLUMNS.map((name) => h("th", { scope: "col" }, name)));
    return h("table", {}, h("thead", {}, head), h("tbody", {}, runs.map(row)));
  });
  return { element, draw: ({ runs }) => drawRuns(runs) };
}

function row(run: RunView): HTMLElement {
  const cells = [
    h("a", { href: runLink(run.id), "data-key": run.id }, runTitle(run)),
    badge(run.state),
    timeOf(run.started),
    run.ended > 0 ? spanOf(run.ended - run.started) : "",
    String(run.changedNodes),
    run.operator,
    run.problems.find(({ warning }) => !warning)?.code ?? "",
  ];
  return h("tr", {}, ...cells.map((cell) => h("td", {}, cell)));
}
