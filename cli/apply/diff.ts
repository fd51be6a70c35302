import type { MessageInitShape } from "@bufbuild/protobuf";
import { hasFailure } from "../../shared/errors.ts";
import type { ApplyOptionsSchema, DiffResponse } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { archOf } from "../../shared/values/arch.ts";
import { localAddonFiles } from "../addons/local-files.ts";
import { listArtifacts, provideArtifacts } from "../artifacts/provide.ts";
import { uploadMissing } from "../artifacts/upload.ts";
import { type BundleFlags, withBundles, withSite } from "../bundle/site.ts";
import { type CoordinatorClient, withCoordinator } from "../connect/index.ts";
import type { OutputOptions } from "../output/format.ts";
import { report } from "../output/problems.ts";
import { painterFor } from "../output/terminal.ts";
import { type LoadedPlan, readPlan } from "../plan/index.ts";
import { differencesJson, formatDifferences } from "./differences.ts";

export interface DiffFlags extends OutputOptions, BundleFlags {
  readonly context?: string;
  readonly limit?: string[];
  readonly removeNode?: string[];
  readonly skipUnreachable?: boolean;
  readonly purge?: boolean;
}

const DIFFERENT_STATUS = 3;

export async function diff(path: string, flags: DiffFlags): Promise<void> {
  const loaded = await withBundles(await readPlan(path, { needs: ["secrets", "files"] }), flags);
  const { nodes, problems } = await withCoordinator(flags, (client) => findDifferences(client, loaded, flags));
  if (nodes.length > 0) process.exitCode = DIFFERENT_STATUS;
  // After a failure, finding nothing does not mean that nothing differs.
  const text = nodes.length === 0 && hasFailure(problems) ? "" : formatDifferences(nodes, painterFor(process.stdout));
  report(flags, { text, json: { plan: loaded.plan.name, nodes: differencesJson(nodes) }, problems });
}

export async function findDifferences(
  client: CoordinatorClient,
  loaded: LoadedPlan,
  flags: DiffFlags,
): Promise<DiffResponse> {
  // What bundles lack shows only once the coordinator has all the rest.
  const { nodes = [] } = flags.bundle ? await client.reach({ plan: loaded.input }) : {};
  const arches = nodes.flatMap(({ arch }) => archOf(arch) ?? []);
  await (flags.bundle ? provideArtifacts(client, loaded, arches) : listArtifacts(loaded));
  // The coordinator renders the add-ons to find their images.
  await uploadMissing(client, [...(await localAddonFiles(loaded)).values()]);
  const { input } = await withSite(client, loaded, arches);
  return client.diff({ plan: input, options: applyOptionsOf(flags) });
}

export function applyOptionsOf(flags: DiffFlags): MessageInitShape<typeof ApplyOptionsSchema> {
  const { limit, removeNode: removeNodes, skipUnreachable, purge } = flags;
  return { limit, removeNodes, skipUnreachable, purge, fromBundles: flags.bundle !== undefined };
}
