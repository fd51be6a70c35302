import { byName, counted } from "../../output/words.ts";
import type { StepView, TaskView } from "../model.ts";
import { type Child, h } from "./dom.ts";
import { badge, spanOf } from "./parts.ts";
import type { RunRecord } from "./run-record.ts";

export interface TimelineChoices {
  /** The node whose steps are listed. */
  readonly node: string;
  /** Waves that show all their nodes. */
  readonly unfolded: ReadonlySet<number>;
  chooseNode(node: string): void;
  unfold(wave: number): void;
}

interface Scale {
  readonly start: number;
  readonly end: number;
}

/** A node is in the first of these states that any of its tasks is in, and nodes are listed in this order. */
const URGENCY = ["failed", "running", "waiting", "skipped", "succeeded"];
const MOST_ROWS = 12;

/** Wave by wave, a row for each node: a bar for each task, notched where each step began. */
export function timeline(record: RunRecord, choices: TimelineChoices): Child {
  const tasks = [...record.tasks.values()];
  const { started = 0, ended = 0 } = record.run ?? {};
  // The checks can take far longer than the tasks, and have no bars.
  const start = tasks.reduce((first, task) => Math.min(first, task.started || first), ended || Date.now());
  const end = tasks.reduce((last, task) => Math.max(last, task.ended), ended ? start + 1 : Date.now() + 1);
  const ticks = [0, 1, 2, 3, 4].map((tick) =>
    h("span", {}, `+${spanOf(start - started + ((end - start) * tick) / 4)}`),
  );
  const waves = [...groupBy(tasks, ({ wave }) => wave)].sort(([a], [b]) => a - b);
  return [
    h("div", { class: "axis" }, h("div", {}, ticks)),
    waves.map(([wave, members], index) => {
      const nodes = [...groupBy(members, ({ node }) => node)].sort(
        ([a, ofA], [b, ofB]) => urgencyOf(ofA) - urgencyOf(ofB) || byName(a, b),
      );
      const shown = choices.unfolded.has(wave) ? nodes : nodes.slice(0, MOST_ROWS);
      const phases = [...new Set(members.map(({ phase }) => phase))].join(", ");
      const more = { class: "more", "data-key": `more ${wave}`, click: (): void => choices.unfold(wave) };
      return h(
        "section",
        { class: "wave" },
        h("h3", {}, `Wave ${index + 1}`, h("span", { class: "count" }, `${counted(nodes.length, "node")} · ${phases}`)),
        shown.map(([node, own]) => row(node, own, record, { start, end }, choices)),
        nodes.length > MOST_ROWS && h("button", more, shown === nodes ? "Show fewer" : `Show all ${nodes.length}`),
      );
    }),
  ];
}

function row(node: string, tasks: TaskView[], { steps }: RunRecord, scale: Scale, choices: TimelineChoices): Child {
  const chosen = choices.node === node;
  const bars = tasks.filter(({ started }) => started > 0).map((task) => bar(task, steps.get(task.id) ?? [], scale));
  const marks = { "data-key": `${tasks[0]?.wave} ${node}`, "aria-expanded": chosen };
  return [
    h(
      "button",
      { class: "lane", ...marks, click: () => choices.chooseNode(node) },
      h("b", {}, node),
      h("span", { class: "track" }, bars),
      badge(URGENCY[urgencyOf(tasks)] ?? ""),
    ),
    chosen && h("ol", { class: "steps" }, ...tasks.map((task) => stepList(task, steps.get(task.id) ?? [], scale))),
  ];
}

function bar(task: TaskView, steps: readonly StepView[], scale: Scale): HTMLElement {
  const own = { start: task.started, end: task.ended || scale.end };
  const parts = steps.map((step, index) =>
    place(h("i", { title: step.summary }), step.started, steps[index + 1]?.started ?? own.end, own),
  );
  const title = `${task.phase}: ${task.state}, ${spanOf(own.end - own.start)}`;
  return place(h("span", { class: "bar", "data-state": task.state, title }, parts), own.start, own.end, scale);
}

function stepList(task: TaskView, steps: readonly StepView[], scale: Scale): Child {
  const item = (text: string, took: string, failed = false): HTMLElement =>
    h("li", { class: failed ? "removed" : undefined }, h("small", {}, task.phase), text, h("small", {}, took));
  const { failure } = task;
  return [
    steps.map(({ summary, started }, index) =>
      item(summary, spanOf((steps[index + 1]?.started ?? (task.ended || scale.end)) - started)),
    ),
    failure && item(`${failure.step}: ${failure.message}`, "failed", true),
    steps.length === 0 && !failure && item(task.state === "succeeded" ? "nothing to change" : task.state, ""),
  ];
}

function place(element: HTMLElement, from: number, to: number, { start, end }: Scale): HTMLElement {
  const percent = (ms: number): string => `${Math.min(100, Math.max(0, (100 * ms) / (end - start || 1)))}%`;
  Object.assign(element.style, { left: percent(from - start), width: percent(to - from) });
  return element;
}

function urgencyOf(tasks: readonly TaskView[]): number {
  return Math.min(...tasks.map(({ state }) => URGENCY.indexOf(state)));
}

function groupBy<Key>(tasks: readonly TaskView[], keyOf: (task: TaskView) => Key): Map<Key, TaskView[]> {
  const groups = new Map<Key, TaskView[]>(tasks.map((task) => [keyOf(task), []]));
  for (const task of tasks) groups.get(keyOf(task))?.push(task);
  return groups;
}
