import { groupBy } from "../../../shared/collections.ts";
import { byName, counted } from "../../../shared/words.ts";
import type { TaskView } from "../model.ts";
import { type Child, h } from "./dom.ts";
import { type LaneChoices, lane, type Scale, urgencyOf } from "./lane.ts";
import { spanOf } from "./parts.ts";
import type { RunRecord } from "./run-record.ts";

export interface TimelineChoices extends LaneChoices {
  /** Where the bars of running tasks end. */
  readonly now: number;
  /** Waves that show all their nodes. */
  readonly unfolded: ReadonlySet<string>;
  unfold(wave: string): void;
}

const MOST_ROWS = 12;

/** Draws a run wave by wave, with a lane for each node. */
export function timeline(record: RunRecord, choices: TimelineChoices): Child {
  const tasks = [...record.tasks.values()].sort((a, b) => a.wave - b.wave);
  const { started = 0, ended = 0 } = record.run ?? {};
  // The checks can take far longer than the tasks, and have no bars.
  const start = tasks.reduce((first, task) => Math.min(first, task.started || first), ended || choices.now);
  const end = tasks.reduce((last, task) => Math.max(last, task.ended), (ended ? start : choices.now) + 1);
  const ticks = [0, 1, 2, 3, 4].map((tick) =>
    h("span", {}, `+${spanOf(start - started + ((end - start) * tick) / 4)}`),
  );
  return [
    h("div", { class: "axis" }, h("div", {}, ticks)),
    groupBy(tasks, ({ wave }) => `${wave}`).map((members, index) =>
      wave(`Wave ${index + 1}`, members, record, { start, end }, choices),
    ),
  ];
}

function wave(title: string, tasks: TaskView[], record: RunRecord, scale: Scale, choices: TimelineChoices): Child {
  const nodes = groupBy(tasks, ({ node }) => node).sort(([a], [b]) => byName(a.node, b.node));
  // Urgency decides which lanes are shown but not their order, so that none moves from under the pointer.
  const urgent = nodes.toSorted((a, b) => urgencyOf(a) - urgencyOf(b)).slice(0, MOST_ROWS);
  const unfolded = choices.unfolded.has(title);
  const shown = nodes.filter((own) => unfolded || urgent.includes(own) || own[0].node === choices.node);
  const phases = [...new Set(tasks.map(({ phase }) => phase))].join(", ");
  const more = { class: "more", "data-key": title, click: (): void => choices.unfold(title) };
  return h(
    "section",
    { class: "wave" },
    h("h3", {}, title, h("span", { class: "count" }, `${counted(nodes.length, "node")} · ${phases}`)),
    shown.map((own) => lane(own, record, scale, choices)),
    nodes.length > MOST_ROWS && h("button", more, unfolded ? "Show fewer" : `Show all ${nodes.length}`),
  );
}
