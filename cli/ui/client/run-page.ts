import type { RunMessage, RunView } from "../model.ts";
import { type Address, nodeLink, runLink } from "./address.ts";
import { type Child, h, redraw } from "./dom.ts";
import type { FleetRecord } from "./fleet-record.ts";
import {
  badge,
  fitNames,
  link,
  nodeLinks,
  type Page,
  problemCard,
  quiet,
  type Shell,
  spanOf,
  timeOf,
} from "./parts.ts";
import { runLog } from "./run-log.ts";
import { RunRecord } from "./run-record.ts";
import { type Connection, type Subscriber, subscribe } from "./stream.ts";
import { timeline } from "./timeline.ts";

const MOST_PROBLEMS = 10;
const CLOCK_MS = 1000;

export function runPage(id: string, shell: Shell, signal: AbortSignal): Page {
  let record = new RunRecord();
  let connection: Connection = { state: "connecting" };
  let now = Date.now();
  const unfolded = new Set<string>();
  const subscriber: Subscriber<RunMessage> = {
    start(): void {
      record = new RunRecord();
    },
    receive: (message) => record.add(message),
    tell(told): void {
      connection = told;
      shell.changed();
    },
  };
  void subscribe(`/api/runs/${encodeURIComponent(id)}`, subscriber, signal);
  const clock = setInterval(() => record.run?.ended === 0 && shell.changed(), CLOCK_MS);
  signal.addEventListener("abort", () => clearInterval(clock));
  const chooseNode = (name: string): void => shell.refine(({ node }) => ({ node: node === name ? "" : name }));
  const unfold = (wave: string): void => {
    if (!unfolded.delete(wave)) unfolded.add(wave);
    shell.changed();
  };

  const head = h("div", { class: "run-head" });
  const causes = h("div", { class: "causes" });
  const lanes = h("div", { class: "card timeline" });
  const log = runLog(shell);
  const columns = h("div", { class: "columns run" }, lanes, log.element);

  function draw(fleet: FleetRecord, address: Address): void {
    const { run, tasks } = record;
    columns.hidden = causes.hidden = !run;
    if (!run) {
      redraw(head, h("p", { class: "empty" }, connection.reason ?? "Loading…"));
      return;
    }
    // The clock stops while the stream is stale, or it would suggest that the run is known to go on.
    const fleetIsStale = fleet.connection.state === "stale";
    if (connection.state === "live" && !fleetIsStale) now = Date.now();
    const doubt =
      !fleetIsStale && connection.reason !== undefined && `This run may be out of date: ${connection.reason}`;
    redraw(
      head,
      heading(run, now),
      doubt && h("p", { class: "problem", "data-state": "failed", role: "alert" }, doubt),
    );

    const problems = record.problems();
    redraw(
      causes,
      problems.slice(0, MOST_PROBLEMS).map((problem) => problemCard(problem, run.plan)),
      problems.length > MOST_PROBLEMS && quiet(`For all ${problems.length} problems: kkctl runs show ${id}`),
    );

    const { node } = address;
    const names = [...tasks.values()].map((task) => task.node);
    fitNames(lanes, names);
    const none = run.ended ? "no task" : "no task yet";
    const absent = node !== "" &&
      !names.includes(node) && [link(nodeLink(run.plan, node), node), ` has ${none} in this run. `];
    redraw(
      lanes,
      absent && quiet(absent, link(runLink(id), "Show the whole log")),
      tasks.size > 0 ? timeline(record, { now, node, unfolded, chooseNode, unfold }) : quiet(`The run has ${none}.`),
    );
    log.draw(record.log, address);
  }

  return { element: h("div", {}, head, causes, columns), draw };
}

function heading(run: RunView, now: number): Child {
  const facts = [run.id, `by ${run.operator}`, timeOf(run.started), spanOf((run.ended || now) - run.started)];
  return [
    h("header", {}, h("h2", {}, run.subject), badge(run.state, run.verdict)),
    quiet(facts.map((fact, index) => [index > 0 && " · ", h("span", {}, fact)])),
    run.effect !== "" && h("p", {}, run.effect),
    run.behind.length > 0 && h("p", {}, "Left behind: ", nodeLinks(run.plan, run.behind)),
    run.followedBy !== "" && h("p", {}, "Followed by run ", link(runLink(run.followedBy), run.followedBy)),
  ];
}
