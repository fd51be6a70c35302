import type { RunView } from "../model.ts";
import { runLink } from "./address.ts";
import { type Child, h, redraw } from "./dom.ts";
import type { FleetRecord } from "./fleet-record.ts";
import { badge, link, type Page, quiet, spanOf, timeOf } from "./parts.ts";

const COLUMNS = ["Run", "State", "Effect", "Cause", "Started", "Took", "By"];

export function runsPage(): Page {
  const element = h("div", { class: "card runs" });
  return { element, draw: (fleet) => redraw(element, table(fleet)) };
}

function table({ runs, runCount }: FleetRecord): Child {
  if (!runs?.length)
    return h("p", { class: "empty" }, runs ? "There are no runs yet." : "Waiting for the coordinator…");
  const head = h("tr", {}, ...COLUMNS.map((name) => h("th", { scope: "col" }, name)));
  return [
    h("table", {}, h("thead", {}, head), h("tbody", {}, runs.map(row))),
    runCount > runs.length && quiet(`These are the newest ${runs.length}. For all ${runCount}: kkctl runs list`),
  ];
}

function row(run: RunView): HTMLElement {
  const cells = [
    link(runLink(run.id), run.subject),
    badge(run.state, run.verdict),
    run.effect,
    run.problems.find(({ warning }) => !warning)?.code,
    timeOf(run.started),
    run.ended > 0 && spanOf(run.ended - run.started),
    run.operator,
  ];
  return h("tr", { "data-key": run.id }, ...cells.map((cell) => h("td", {}, cell || undefined)));
}
