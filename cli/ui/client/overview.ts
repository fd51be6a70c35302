import { type NodeView, type PlanView, type RunView, SEVERITY } from "../model.ts";
import { runLink } from "./address.ts";
import { type Child, h } from "./dom.ts";
import { badge, entry, link, quiet, recentRuns, section } from "./parts.ts";

interface OverviewChoices {
  readonly linkOf: (node: NodeView) => string;
  /** Whether every node in trouble is listed. */
  readonly unfolded: boolean;
  unfold(): void;
}

const MOST_LISTED = 6;

/** What is beside the grid while no node is chosen. */
export function overview(
  nodes: readonly NodeView[] | undefined,
  runs: readonly RunView[] | undefined,
  choices: OverviewChoices,
): Child {
  return [
    section("Needs attention", nodes ? troubles(nodes, choices) : quiet("Not known yet.")),
    section("Recent runs", runs?.length === 0 ? quiet("None yet.") : recentRuns(runs)),
  ];
}

/** What `kkctl status` says below its table. */
export function notice({ name, notices, activeRun, hasProblems }: PlanView): Child {
  const state = hasProblems ? "failed" : activeRun ? "running" : "warning";
  const sentences = notices.map((text) => h("p", {}, text));
  const follow = activeRun !== undefined && h("p", {}, link(runLink(activeRun), "Follow the run"));
  return (
    notices.length > 0 &&
    h("div", { class: "problem notice", "data-key": name, "data-state": state }, sentences, follow)
  );
}

function troubles(nodes: readonly NodeView[], { linkOf, unfolded, unfold }: OverviewChoices): Child {
  const severity = ({ states: [worst = ""] }: NodeView): number => SEVERITY.indexOf(worst);
  const troubled = nodes.filter(({ states }) => !states.includes("ok")).sort((a, b) => severity(a) - severity(b));
  if (troubled.length === 0) return quiet("No node does.");
  const more = { class: "more", "data-key": "more", click: unfold };
  return [
    (unfolded ? troubled : troubled.slice(0, MOST_LISTED)).map((node) =>
      entry(linkOf(node), node.key, badge(node.states[0] ?? ""), causeOf(node)),
    ),
    troubled.length > MOST_LISTED && h("button", more, unfolded ? "Show fewer" : `Show all ${troubled.length}`),
  ];
}

function causeOf({ health, debt, drift }: NodeView): string {
  const cause = health.find(({ warning }) => !warning) ?? debt;
  if (cause) return cause.message;
  if (!drift[0]) return "It does not have the revision that is due.";
  return `To repair: ${drift[0].summary}${drift.length > 1 ? `, and ${drift.length - 1} more` : ""}`;
}
