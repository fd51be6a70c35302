import type { LogView } from "../model.ts";
import type { Address } from "./address.ts";
import { drawer, h, redraw } from "./dom.ts";
import { filterField, quiet, type Shell } from "./parts.ts";

type Numbered = readonly [position: number, line: LogView];

interface RunLog {
  readonly element: HTMLElement;
  draw(lines: readonly LogView[], address: Address): void;
}

const MOST_LINES = 1000;

/** A run's log. It follows the end, unless the reader has scrolled away or is selecting text. */
export function runLog(shell: Shell): RunLog {
  const title = h("h3");
  const search = filterField(shell, "Filter the log");
  const log = h("div", { class: "log", tabindex: 0, role: "region", "aria-label": "Log" });
  const drawLines = drawer(log, (lines: Numbered[]) => (lines.length > 0 ? lines.map(logLine) : quiet("No lines.")));

  function draw(all: readonly LogView[], { node, filter }: Address): void {
    if (search.value !== filter) search.value = filter;
    const wanted = filter.toLowerCase();
    const lines = [...all.entries()].filter(
      ([, line]) =>
        (node === "" || line.node === node) && `${line.node ?? ""} ${line.text}`.toLowerCase().includes(wanted),
    );
    const cut = lines.length > MOST_LINES ? `, the last ${MOST_LINES} of ${lines.length} lines` : "";
    redraw(title, `Log${node && ` of ${node}`}${cut}`);
    const selection = getSelection();
    const selecting = selection?.isCollapsed === false && log.contains(selection.anchorNode);
    const following = !selecting && log.scrollHeight - log.scrollTop - log.clientHeight < 40;
    drawLines(lines.slice(-MOST_LINES));
    if (following) log.scrollTop = log.scrollHeight;
  }

  return { element: h("div", { class: "card" }, h("div", { class: "toolbar" }, title, search), log), draw };
}

function logLine([position, { time, node, kind, text }]: Numbered): HTMLElement {
  const clock = h("time", {}, new Date(time).toTimeString().slice(0, 8));
  return h(
    "p",
    { "data-key": position, "data-kind": kind },
    clock,
    node !== null && h("b", {}, node),
    h("span", {}, text),
  );
}
