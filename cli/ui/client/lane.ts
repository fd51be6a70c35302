import { counted } from "../../../shared/words.ts";
import type { StepView, TaskView } from "../model.ts";
import { nodeLink } from "./address.ts";
import { type Child, h } from "./dom.ts";
import { badge, link, spanOf } from "./parts.ts";
import type { RunRecord } from "./run-record.ts";

export interface LaneChoices {
  /** The node whose steps are listed. */
  readonly node: string;
  chooseNode(node: string): void;
}

export interface Scale {
  readonly start: number;
  readonly end: number;
}

/** A node is in the first of these states that any of its tasks is in. */
const URGENCY = ["unknown", "failed", "running", "waiting", "skipped", "succeeded"];
const UNKNOWN = "the agent never said how it ended, so the node may have changed";

export function urgencyOf(tasks: readonly TaskView[]): number {
  return Math.min(...tasks.map(({ state }) => URGENCY.indexOf(state)));
}

/** One node's tasks in one wave: a bar for each, notched where each step began, and a line on how they stand. */
export function lane(tasks: [TaskView, ...TaskView[]], record: RunRecord, scale: Scale, choices: LaneChoices): Child {
  const [{ node, wave }] = tasks;
  const chosen = choices.node === node;
  const stepsOf = ({ id }: TaskView): readonly StepView[] => record.steps.get(id) ?? [];
  const bars = tasks.filter(({ started }) => started > 0).map((task) => bar(task, stepsOf(task), scale));
  const key = { "data-key": `${wave} ${node}` };
  return [
    h(
      "button",
      { class: "lane", ...key, "aria-expanded": chosen, click: () => choices.chooseNode(node) },
      h("b", {}, node),
      h("span", { class: "track" }, bars),
      badge(URGENCY[urgencyOf(tasks)] ?? ""),
      detailOf(tasks, stepsOf, scale),
    ),
    chosen &&
      h(
        "div",
        { class: "steps", ...key },
        h("ol", {}, ...tasks.map((task) => stepList(task, stepsOf(task), scale))),
        link(nodeLink(record.run?.plan ?? "", node), `See ${node} as it is now`),
      ),
  ];
}

function detailOf(tasks: readonly TaskView[], stepsOf: (task: TaskView) => readonly StepView[], scale: Scale): Child {
  const first = (wanted: string): TaskView | undefined => tasks.find(({ state }) => state === wanted);
  const running = first("running");
  const latest = running && stepsOf(running).at(-1);
  if (latest) {
    const marks = { "data-state": latest.id === "" ? "warning" : undefined };
    return h("small", marks, `${spanOf(scale.end - latest.started)} ago: ${latest.summary}`);
  }
  if (first("unknown")) return h("small", {}, UNKNOWN);
  const changes = tasks.reduce((sum, task) => sum + task.changes.length, 0);
  const unchanged = tasks.every(({ state }) => state === "succeeded") && "no change";
  return h("small", {}, changes > 0 ? counted(changes, "change") : unchanged);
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
  const { phase, state, changes, failure } = task;
  const item = (text: string, took = "", kind?: string): HTMLElement =>
    h("li", { class: kind }, h("small", {}, phase), h("span", {}, text), h("small", {}, took));
  // Progress is lost when a coordinator stops or a link breaks. The task's result has every change.
  const unreported = changes.filter(({ step }) => !steps.some(({ id }) => id === step));
  const items = [
    ...steps.map(({ summary, started }, index) =>
      item(summary, spanOf((steps[index + 1]?.started ?? (task.ended || scale.end)) - started)),
    ),
    ...unreported.map(({ summary }) => item(summary)),
    ...(failure ? [item([failure.step, failure.message].filter(Boolean).join(": "), state, "removed")] : []),
  ];
  return items.length > 0 ? items : item(state === "succeeded" ? "nothing to change" : state);
}

function place(element: HTMLElement, from: number, to: number, { start, end }: Scale): HTMLElement {
  const percent = (ms: number): string => `${Math.min(100, Math.max(0, (100 * ms) / (end - start || 1)))}%`;
  Object.assign(element.style, { left: percent(from - start), width: percent(to - from) });
  return element;
}
