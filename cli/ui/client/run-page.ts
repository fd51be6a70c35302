import { counted } from "../../output/words.ts";
import type { LogView, ProblemView, RunMessage, RunView } from "../model.ts";
import { type Child, drawer, h, redraw } from "./dom.ts";
import { badge, type Page, problemCard, quiet, runTitle, someNames, spanOf, timeOf } from "./parts.ts";
import { RunRecord } from "./run-record.ts";
import { subscribe } from "./stream.ts";
import { timeline } from "./timeline.ts";

const MOST_LINES = 1000;
const MOST_PROBLEMS = 10;
const CLOCK_MS = 1000;

export function runPage(id: string, changed: () => void, signal: AbortSignal): Page {
  let record = new RunRecord();
  let error = "";
  let node = "";
  let stale = true;
  const unfolded = new Set<number>();
  const update = (): void => {
    stale = true;
    changed();
  };
  const subscriber = {
    start(): void {
      record = new RunRecord();
    },
    receive(message: RunMessage): void {
      record.add(message);
      update();
    },
    fail(reason: string): void {
      error = reason;
      update();
    },
  };
  void subscribe(`/api/runs/${encodeURIComponent(id)}`, subscriber, signal);
  const clock = setInterval(() => record.run?.ended === 0 && update(), CLOCK_MS);
  signal.addEventListener("abort", () => clearInterval(clock));
  const chooseNode = (name: string): void => {
    node = node === name ? "" : name;
    update();
  };
  const unfold = (wave: number): void => {
    if (!unfolded.delete(wave)) unfolded.add(wave);
    update();
  };

  const head = h("div", { class: "run-head" });
  const causes = h("div", { class: "causes" });
  const lanes = h("div", { class: "card timeline" });
  const logTitle = h("h3");
  const search = h("input", { type: "search", placeholder: "Filter the log", "aria-label": "Filter the log" });
  search.addEventListener("input", () => update());
  const log = h("div", { class: "log", tabindex: 0, role: "region", "aria-label": "Log" });
  const drawCauses = drawer(causes, (problems: ProblemView[]) => [
    problems.slice(0, MOST_PROBLEMS).map(problemCard),
    problems.length > MOST_PROBLEMS && quiet(`For all ${problems.length} problems: kkctl runs show ${id}`),
  ]);
  const drawLog = drawer(log, (lines: LogView[]) => (lines.length > 0 ? lines.map(logLine) : quiet("No lines.")));

  function draw(): void {
    if (!stale) return;
    stale = false;
    redraw(head, record.run ? heading(record.run) : h("p", { class: "empty" }, error || "Loading…"));
    drawCauses(record.problems());
    redraw(
      lanes,
      record.tasks.size > 0 ? timeline(record, { node, unfolded, chooseNode, unfold }) : quiet("No tasks."),
    );
    const wanted = search.value.toLowerCase();
    const lines = record.log.filter(
      (line) => (node === "" || line.node === node) && `${line.node ?? ""} ${line.text}`.toLowerCase().includes(wanted),
    );
    const cut = lines.length > MOST_LINES ? `, the last ${MOST_LINES} of ${lines.length} lines` : "";
    logTitle.textContent = `Log${node && ` of ${node}`}${cut}`;
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    drawLog(lines.slice(-MOST_LINES));
    if (following) log.scrollTop = log.scrollHeight;
  }

  const logCard = h("div", { class: "card" }, h("div", { class: "toolbar" }, logTitle, search), log);
  return { element: h("div", {}, head, causes, h("div", { class: "columns run" }, lanes, logCard)), draw };
}

function heading(run: RunView): Child {
  const facts = [
    run.id,
    `by ${run.operator}`,
    timeOf(run.started),
    spanOf((run.ended || Date.now()) - run.started),
    run.ended > 0 && `${counted(run.changedNodes, "node")} changed`,
    run.behind.length > 0 && `behind: ${someNames(run.behind)}`,
  ];
  return [h("header", {}, h("h2", {}, runTitle(run)), badge(run.state)), quiet(facts.filter(Boolean).join(" · "))];
}

function logLine({ time, node, kind, text }: LogView): HTMLElement {
  const clock = new Date(time).toTimeString().slice(0, 8);
  return h("p", { "data-kind": kind }, h("time", {}, clock), node !== null && h("b", {}, node), h("span", {}, text));
}
