import { median } from "./measure.ts";

export interface Figure {
  work: string;
  unit: string;
  samples: number[];
  baseline?: { name: string; samples: number[] };
  /** `faster` and `times` bound the ratio of the medians, and `under` the figure itself. */
  target?: { faster: number } | { times: number } | { under: number };
}

const rounded = (value: number) => String(Number(value.toPrecision(3)));

function describe(samples: number[], unit: string) {
  const range = `${samples.length} runs, ${rounded(Math.min(...samples))} to ${rounded(Math.max(...samples))}`;
  return `${rounded(median(samples))} ${unit} (${samples.length > 1 ? range : "1 run"})`;
}

function judge({ samples, baseline, target, unit }: Figure) {
  const ratio = baseline ? median(samples) / median(baseline.samples) : Number.NaN;
  const times = baseline ? `${rounded(ratio)} times` : "";
  if (!target) return { ratio: times, goal: "", met: true };
  if ("under" in target)
    return { ratio: times, goal: `under ${target.under} ${unit}`, met: median(samples) < target.under };
  if ("times" in target) return { ratio: times, goal: `at most ${target.times} times`, met: ratio <= target.times };
  const goal = `${target.faster} times faster`;
  return { ratio: `${rounded(1 / ratio)} times faster`, goal, met: 1 / ratio >= target.faster };
}

export const meetsTarget = (figure: Figure) => judge(figure).met;

export const HEADING = "| Work | kkctl | Baseline | Ratio | Target |\n|---|---|---|---|---|";

/** One row of a Markdown table. */
export function formatFigure(figure: Figure) {
  const { work, unit, samples, baseline } = figure;
  const { ratio, goal, met } = judge(figure);
  const against = baseline ? `${baseline.name}: ${describe(baseline.samples, unit)}` : "";
  const verdict = goal && `${goal}: ${met ? "met" : "MISSED"}`;
  return `| ${[work, describe(samples, unit), against, ratio, verdict].join(" | ")} |`;
}
