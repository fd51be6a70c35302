import * as z from "zod";
import { passThrough } from "./fields.ts";
import { hostSettings } from "./host-settings.ts";
import { kubernetes } from "./kubernetes.ts";
import { dnsName, selector, taint } from "./nodes.ts";

const pool = z.strictObject({
  name: dnsName,
  // A node's system is known only once it is surveyed, and pools are checked against each other before that.
  select: selector.omit({ os: true }).describe("The pool has the nodes that match every field given."),
  kubelet: kubernetes.shape.kubelet
    .unwrap()
    .pick({ config: true, extraArgs: true })
    .prefault({})
    .describe("Merged over `kubernetes.kubelet`."),
  containerd: z.strictObject({ config: passThrough.describe("Merged over `containerd.config`.") }).prefault({}),
  sysctls: hostSettings.sysctls.describe("Merged over the plan's."),
  kernelModules: hostSettings.kernelModules.describe("Besides the plan's."),
  taints: z.array(taint).default([]).describe("Besides each node's own."),
});
export type Pool = z.output<typeof pool>;

export const pools = z
  .array(pool)
  .default([])
  .describe("Settings for the nodes that match, over the plan's own. Two pools may not disagree on a node.");
