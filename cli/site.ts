import type { CoordinatorClient } from "../client/connect.ts";
import { uploadMissing } from "../client/upload.ts";
import type { Plan } from "../compile/core/plan.ts";
import { pushTarget } from "../plan/model/image-names.ts";
import { registryNode } from "../plan/model/nodes.ts";
import type { LocalBlob } from "../shared/blobs/chunks.ts";
import { KkError, toKkError } from "../shared/errors.ts";
import type { BundleContents } from "../shared/gen/kkctl/v1/bundle_pb.ts";
import { type DiffResponse, RunState } from "../shared/gen/kkctl/v1/coordinator_pb.ts";
import { note } from "../shared/terminal.ts";
import type { Arch } from "../shared/values/arch.ts";
import type { BundleSet } from "../supply/bundle/bundle-set.ts";
import { DOWNLOADS_FOLDER, runtimePath } from "../supply/bundle/format/manifest.ts";
import { trustedKeys } from "../supply/bundle/format/signature.ts";
import { needsRegistryCa, withOwnRegistry } from "../supply/plan-files/edits.ts";
import type { LoadedPlan } from "../supply/plan-files/read-plan.ts";
import { type FollowOptions, startAndFollow } from "./runs/follow.ts";

export interface BundleFlags {
  readonly bundle?: string[];
  readonly bundleKey?: string;
}

/** A plan with the bundles that were named for it, all checked. */
export interface BundledPlan extends LoadedPlan {
  readonly bundles?: BundleSet;
}

interface SiteOptions extends FollowOptions {
  readonly limit?: string[];
  /** The processor of each node that has an agent. */
  readonly arches: ReadonlyMap<string, Arch>;
  /** Compares the plan with the nodes as they are now. */
  diff(loaded: LoadedPlan): Promise<DiffResponse>;
}

/** It needs no coordinator, so a bad bundle is refused before anything starts. */
export async function withBundles(
  loaded: LoadedPlan,
  { bundle: files = [], bundleKey }: BundleFlags,
): Promise<BundledPlan> {
  if (files.length === 0 && bundleKey !== undefined) {
    throw new KkError({ code: "usage", message: "--bundle-key has no bundle to check", remedy: "Add --bundle FILE." });
  }
  if (files.length === 0) return loaded;
  const { openBundles } = await import("../supply/bundle/bundle-set.ts");
  const bundles = await openBundles(files, await trustedKeys(bundleKey, loaded));
  const entries = bundles.bundles.flatMap(({ manifest }) => manifest.entries);
  const at = (wanted: string): LocalBlob | undefined =>
    bundles.blobs.get(entries.findLast(({ path }) => path === wanted)?.digest ?? "");
  const bundledRuntime = (arch: Arch): LocalBlob | undefined => at(runtimePath(arch));
  return { ...loaded, bundles, bundledRuntime, bundledDownload: (key) => at(DOWNLOADS_FOLDER + key) };
}

/**
 * Sends the coordinator what it lacks of the bundles, and gives the plan with all that is inside: those, earlier
 * bundles, and the CA of its own registry. No node changes.
 */
export async function withSite(
  client: CoordinatorClient,
  loaded: BundledPlan,
  arches: readonly Arch[],
): Promise<LoadedPlan> {
  const { bundles, plan, input } = loaded;
  const add = bundles && (await sendBundles(client, bundles, plan, arches));
  const { bundle: earlier, registry } = await client.getSite({ plan: input, caOnly: true });
  return withOwnRegistry({ ...loaded, input: { ...input, bundle: add ? add(earlier) : earlier } }, registry?.caPem);
}

/** Gives the function that adds what was sent to what earlier bundles brought. */
async function sendBundles(
  client: CoordinatorClient,
  bundles: BundleSet,
  plan: Plan,
  arches: readonly Arch[],
): Promise<(earlier: BundleContents | undefined) => BundleContents | undefined> {
  // Slow to load, and most applies have no bundle.
  const { contentsOf, digestsIn, mergeContents } = await import("../supply/bundle/contents-message.ts");
  const brought = contentsOf(bundles, plan, arches);
  const blobs = digestsIn(brought).flatMap((digest) => bundles.blobs.get(digest) ?? []);
  await uploadMissing(client, blobs, { note });
  return (earlier) => mergeContents(earlier, brought);
}

/**
 * All that comes before an apply: the plan's own registry starts, and bundled images go to the registry. Undefined if
 * the registry's run did not succeed, which has been reported by then.
 */
export async function prepareSite(
  client: CoordinatorClient,
  given: BundledPlan,
  options: SiteOptions,
): Promise<LoadedPlan | undefined> {
  const { plan } = given;
  const arches = [...new Set(options.arches.values())];
  const toPush = pushTarget(plan.spec.images) && given.bundles;
  const node = registryNode(plan.spec);
  let loaded = await withSite(client, given, arches);
  if (toPush) {
    // The apply would find the same, but only after the registry had been set up and filled.
    const { problems, pulls } = await options.diff(loaded);
    const gaps = problems.filter(({ code }) => code === "bundle-incomplete");
    gaps.push(...(await (await import("../supply/bundle/push.ts")).pullsNotServed(loaded, toPush, pulls)));
    if (gaps.length > 0) throw new KkError(gaps);
  }
  const mayChange = node && options.arches.has(node.name) && !options.limit?.length;
  if (mayChange && !(await client.getSite({ plan: loaded.input })).registry?.current) {
    await refuseUnpinned(loaded, options);
    const run = await startAndFollow(
      client,
      { case: "registry", value: { plan: loaded.input } },
      { ...options, prelude: true },
    );
    if (run.state !== RunState.SUCCEEDED) return undefined;
    loaded = await withSite(client, given, arches);
  }
  if (node && needsRegistryCa(plan) && loaded.plan === plan) {
    const message = "the registry's CA is not known, and without it the other nodes would stop trusting the registry";
    const remedy = "Bring the registry's node back, and apply the plan without --limit.";
    throw new KkError({ code: "unreachable", message, remedy, nodes: [node.name] });
  }
  if (toPush) await (await import("../supply/bundle/push.ts")).pushBundled(loaded, toPush);
  return loaded;
}

/** The registry's program is installed before the apply, which would hold it to the plan's pins too late. */
async function refuseUnpinned(loaded: LoadedPlan, { diff }: SiteOptions): Promise<void> {
  const { digests, pinnedOnly } = loaded.plan.spec.downloads;
  if (!pinnedOnly && Object.keys(digests).length === 0) return;
  const { problems } = await diff(loaded).catch(toKkError);
  const refused = problems.filter(
    ({ code, warning }) => !warning && ["digest-mismatch", "download-unpinned"].includes(code),
  );
  if (refused.length > 0) throw new KkError(refused);
}
