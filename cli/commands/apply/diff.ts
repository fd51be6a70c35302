import type { MessageInitShape } from "@bufbuild/protobuf";
import { besideApplied } from "../../../client/applied.ts";
import { type CoordinatorClient, withCoordinator } from "../../../client/connect.ts";
import { listArtifacts, provideArtifacts, uploadMissing } from "../../../client/upload.ts";
import { hasFailure, toKkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { ApplyOptionsSchema, DiffResponse } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { archOf } from "../../../shared/values/arch.ts";
import { localAddonFiles } from "../../../supply/charts/local-files.ts";
import { type LoadedPlan, readPlan } from "../../../supply/plan-files/read-plan.ts";
import { differencesJson, formatDifferences, formatUnchecked } from "../../output/differences.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { painterFor } from "../../output/terminal.ts";
import { type BundledPlan, type BundleFlags, diffWithBundles, sendBundles, withBundles } from "./bundles.ts";
import { isPlanner, readAsPlanner } from "./planner.ts";
import { requireAcknowledged } from "./prompts.ts";
import { type Reviewing, refuseOverwriting, saveReview } from "./review.ts";

export interface DiffFlags extends OutputOptions, BundleFlags {
  readonly context?: string;
  readonly limit?: string[];
  readonly removeNode?: string[];
  readonly skipUnreachable?: boolean;
  readonly purge?: boolean;
}

const DIFFERENT_STATUS = 3;

export async function diff(path: string, { out, ...flags }: DiffFlags & { readonly out?: string }): Promise<void> {
  if (out !== undefined) await refuseOverwriting(out);
  const asPlanner = await isPlanner(flags);
  const loaded = asPlanner
    ? await readAsPlanner(path, flags)
    : await withBundles(await readPlan(path, { ...besideApplied(flags), needs: ["secrets", "files"] }), flags);
  const reviewing = { review: out !== undefined };
  const answer = await withCoordinator(flags, (client) =>
    asPlanner
      ? diffWithBundles(client, loaded, applyOptionsOf(flags), reviewing)
      : findDifferences(client, loaded, flags, reviewing),
  );
  const { nodes, problems, summary, unchecked } = answer;
  const file = out === undefined ? undefined : await saveReview(out, answer);
  if (nodes.length > 0) process.exitCode = DIFFERENT_STATUS;
  // After a failure, finding nothing does not mean that nothing differs.
  const text =
    nodes.length === 0 && hasFailure(problems)
      ? ""
      : formatDifferences(nodes, painterFor(process.stdout), summary) + formatUnchecked(unchecked);
  const json = {
    plan: loaded.plan.name,
    ...(summary.length > 0 && { summary }),
    nodes: differencesJson(nodes),
    ...(unchecked.length > 0 && { unchecked }),
    ...(out !== undefined && { file: file ?? null }),
  };
  report(flags, { text, json, problems: [...problems, ...unacknowledged(loaded)] });
}

/** Warns of the KubeKey fields that `apply` will want acknowledged, since `diff` has no --acknowledge. */
function unacknowledged({ notImported }: LoadedPlan): Problem[] {
  try {
    requireAcknowledged(notImported);
    return [];
  } catch (caught) {
    return toKkError(caught).problems.map((found) => ({ ...found, warning: true }));
  }
}

/** Uploads what the coordinator needs to compare the plan with the nodes, and gives its answer. */
export async function findDifferences(
  client: CoordinatorClient,
  loaded: BundledPlan,
  flags: DiffFlags,
  reviewing: Reviewing,
): Promise<DiffResponse> {
  // What bundles lack shows only once the coordinator has all the rest.
  const needsArches = flags.bundle || loaded.plan.spec.packageISOs.length > 0;
  const { nodes = [] } = needsArches ? await client.reach({ plan: loaded.input }) : {};
  const arches = nodes.flatMap(({ arch }) => archOf(arch) ?? []);
  await (flags.bundle ? provideArtifacts(client, loaded, arches) : listArtifacts(loaded));
  // The coordinator renders the add-ons to find their images.
  await uploadMissing(client, [...(await localAddonFiles(loaded)).values()]);
  const input = await sendBundles(client, loaded, arches);
  return diffWithBundles(client, { ...loaded, input }, applyOptionsOf(flags), reviewing);
}

export function applyOptionsOf(flags: DiffFlags): MessageInitShape<typeof ApplyOptionsSchema> {
  const { limit, removeNode: removeNodes, skipUnreachable, purge } = flags;
  return { limit, removeNodes, skipUnreachable, purge, fromBundles: flags.bundle !== undefined };
}
