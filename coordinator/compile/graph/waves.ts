import type { Amount, Rollout } from "../../plan/schema/rollout.ts";

/** A share is rounded up, so that a small one is never nobody. */
function countOf(amount: Amount, total: number): number {
  return "count" in amount ? amount.count : Math.ceil((amount.percent * total) / 100);
}

/** A budget is rounded down, so that it never allows more than was written. */
export function failureBudget({ maxFailures }: Rollout, total: number): number {
  return "count" in maxFailures ? maxFailures.count : Math.floor((maxFailures.percent * total) / 100);
}

export interface Wave<Item> {
  readonly items: readonly Item[];
  readonly canary: boolean;
}

/** Shares are of the items given: nodes with nothing to change do not make a batch bigger. */
export function splitIntoWaves<Item>(items: readonly Item[], rollout: Rollout): Wave<Item>[] {
  const canaries = Math.min(countOf(rollout.canary, items.length), items.length);
  const size = Math.max(1, countOf(rollout.batch, items.length));
  const waves = canaries > 0 ? [{ items: items.slice(0, canaries), canary: true }] : [];
  for (let start = canaries; start < items.length; start += size) {
    waves.push({ items: items.slice(start, start + size), canary: false });
  }
  return waves;
}
