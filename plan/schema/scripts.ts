import * as z from "zod";
import { localPath } from "./fields.ts";
import { hook } from "./host-settings.ts";

const script = hook.extend({
  unless: hook.shape.unless.describe("If this exits 0, the script counts as done without being run."),
  when: z
    .enum(["first", "beforeAddons", "afterAddons"])
    .default("first")
    .describe("Before the node is changed, or once the cluster and its network plugin are up."),
  addon: z.string().optional().describe("One of `addons`, to run just before or after that one and not all of them."),
  files: z
    .array(z.strictObject({ source: localPath.describe("A file or folder beside the plan.") }))
    .default([])
    .describe("Copied into the folder that the script runs in, which is removed afterwards."),
});
export type Script = z.output<typeof script>;

export const scripts = z
  .array(script)
  .default([])
  .describe("Commands that each node runs once, as root, in this order.");
