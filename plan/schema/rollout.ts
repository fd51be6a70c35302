import * as z from "zod";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { duration, parsed } from "./fields.ts";

/** A number of nodes, or a share of them. */
export type Amount = { readonly count: number } | { readonly percent: number };

export const rollout = z.strictObject({
  canary: amount(0).prefault(1).describe("How many nodes change first. Any failure among them stops the run."),
  batch: amount(1).prefault("25%").describe("How many nodes change in each later wave."),
  maxFailures: amount(0).prefault(0).describe("How many nodes may fail before the run stops."),
  onFailure: z.enum(["rollback", "halt"]).default("rollback"),
  healthTimeout: duration.prefault("2m").describe("How long a changed node may take to become healthy."),
  waitForAgent: duration
    .optional()
    .describe(
      "How long a task waits for a node that has gone silent, as in a reboot. The default is the coordinator's 90 s.",
    ),
});
export type Rollout = z.output<typeof rollout>;

function amount(least: number): z.ZodType<Amount, string | number> {
  const percent = parsed((value): Amount => {
    const number = Number(/^(\d{1,3}) ?%$/.exec(value)?.[1] ?? Number.NaN);
    if (number >= least && number <= 100) return { percent: number };
    throw new InvalidValue(`"${value}" is not an amount of nodes`, "Write a number, or a share such as 25%.");
  });
  return z.union([
    z
      .int()
      .min(least)
      .transform((count): Amount => ({ count })),
    percent,
  ]);
}
