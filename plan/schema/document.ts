import * as z from "zod";
import { preflightCodes } from "../../shared/error-codes.ts";
import { addonSettings } from "./addons.ts";
import { kubesphere } from "./built-in-addons.ts";
import { bundle } from "./bundle.ts";
import { dockerSettings } from "./docker.ts";
import { matching } from "./fields.ts";
import { hostSettings } from "./host-settings.ts";
import { kubernetes } from "./kubernetes.ts";
import { node, ssh } from "./nodes.ts";
import { ownRegistry } from "./own-registry.ts";
import { packageISOs } from "./package-isos.ts";
import { pools } from "./pools.ts";
import { registrySettings } from "./registries.ts";
import { rollout } from "./rollout.ts";
import { scripts } from "./scripts.ts";
import { agent, containerd, downloads } from "./software.ts";

const spec = z.strictObject({
  ssh: ssh.prefault({}).describe("Used only to install agents."),
  agent: agent.prefault({}),
  downloads: downloads.prefault({}),
  nodes: z.array(node).min(1),
  pools,
  kubernetes: kubernetes.optional().describe("Leave it out to manage hosts only."),
  kubesphere,
  ...addonSettings,
  ...registrySettings,
  ownRegistry: ownRegistry.prefault({}).describe("The registry that runs on a node of role `registry`."),
  bundle: bundle.prefault({}).describe("What `bundle export` gathers, and what `apply --bundle` accepts."),
  containerd: containerd.optional(),
  ...dockerSettings,
  ...hostSettings,
  packageISOs,
  scripts,
  rollout: rollout.prefault({}),
  drift: z.enum(["report", "repair"]).default("report").describe("What a standing coordinator does about hand edits."),
  preflight: z
    .strictObject({
      ignore: z
        .array(z.enum(Object.keys(preflightCodes)))
        .default([])
        .describe("Codes of checks that should only warn."),
    })
    .prefault({}),
});

export const planDocument = z.strictObject({
  apiVersion: z.literal("kkctl/v1").optional(),
  kind: z.literal("Plan").optional(),
  metadata: z.strictObject({
    name: matching(
      /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/,
      "a plan name",
      "Use lower-case letters, digits and -.",
    ).describe("Identifies the fleet: a later plan of this name replaces this one."),
    notImported: z
      .record(z.string(), z.string())
      .optional()
      .describe(
        "What the imported files asked for and this plan lacks. `apply` stops until each is deleted or acknowledged.",
      ),
  }),
  spec,
});

/** A plan as it is written. */
export type PlanDocument = z.input<typeof planDocument>;
/** A plan's settings, with defaults filled in and values parsed. */
export type Spec = z.output<typeof spec>;
