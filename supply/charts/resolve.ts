import { readFile } from "node:fs/promises";
import { create } from "@bufbuild/protobuf";
import { contentOf, plannedAddons, urlKey } from "../../compile/addons/planned.ts";
import type { PlannedAddon, PlannedChart, ResolvedAddon, ResolvedAddons } from "../../compile/core/addon.ts";
import { type Artifact, candidatesOf } from "../../compile/core/artifact.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { imageNamesDiffer } from "../../compile/images/planned.ts";
import { nameImage } from "../../plan/model/image-names.ts";
import { permitted, pinOf, requirePinned } from "../../plan/pins.ts";
import { documentsIn } from "../../shared/addons/documents.ts";
import { type FoundImage, imagesOf } from "../../shared/addons/images.ts";
import { objectsIn } from "../../shared/addons/objects.ts";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { KkError, problem, toKkError } from "../../shared/errors.ts";
import { BlobSchema, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { ProxySettings } from "../../shared/http/proxy.ts";
import { formatImageRef, type ImageRef } from "../../shared/registry/reference.ts";
import { readTarMember } from "../../shared/tar-member.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import type { DownloadSource } from "../downloads/source.ts";
import { CHART_FILE, fetchChart, fetchFile, fetchPluginManifest } from "./fetch.ts";
import { type RenderContext, render } from "./render.ts";

const SENT = "in the downloads folder or a bundle";

export interface AddonSources {
  readonly store: BlobStore;
  readonly artifacts: Pick<DownloadSource, "resolve" | "fetch">;
  /** What is in the store already, by key. */
  readonly provided: Readonly<Partial<Record<string, { readonly digest: string }>>>;
  readonly proxy: ProxySettings;
  readonly signal: AbortSignal;
}

export interface AddonResolution {
  readonly addons: ResolvedAddons;
  /** The digests of the published charts and manifests, by key. */
  readonly published: ReadonlyMap<string, string>;
}

interface Context extends RenderContext {
  /** The digest of what was provided under a key, or else of what `fetch` stores. */
  file(key: string, fetch: () => Promise<string>, pinnedElsewhere?: boolean): Promise<string>;
}

/** Fetches every add-on into the store and finds its images. It reports all that fail. */
export async function resolveAddons(plan: Plan, sources: AddonSources): Promise<AddonResolution> {
  const { store, proxy, signal } = sources;
  const published = new Map<string, string>();
  const context: Context = {
    plan,
    store,
    proxy,
    signal,
    obtain: async (artifact) => (await obtainArtifact(artifact, plan, sources)).digest,
    async file(key, fetch, pinnedElsewhere) {
      const provided = await providedDigest(key, sources);
      const digest = provided ?? (await fetch());
      if (key.startsWith("addons/")) return digest;
      if (!pinnedElsewhere || pinOf(plan, key)) requirePinned(plan, key, digest, provided ? SENT : "that was fetched");
      published.set(key, digest);
      return digest;
    },
  };
  const addons = new Map<string, ResolvedAddon>();
  const problems: Problem[] = [];
  for (const addon of plannedAddons(plan)) {
    try {
      addons.set(addon.name, await (addon.chart ? chartOf(addon, addon.chart, context) : manifestsOf(addon, context)));
    } catch (caught) {
      signal.throwIfAborted();
      problems.push(...problemsOf(caught).map((found) => about(addon, found, plan)));
    }
  }
  imageNamesDiffer(plan, { addons }, (field, message, remedy) =>
    problems.push(problem({ code: "addon-invalid", message, remedy, source: plan.locate(...field) })),
  );
  if (problems.length > 0) throw new KkError(problems);
  return { addons, published };
}

/** Puts the artifact in the store, or its fallback where only that was provided or can be had. */
export async function obtainArtifact(
  wanted: Artifact,
  plan: Plan,
  sources: AddonSources,
): Promise<{ key: string; digest: string }> {
  const { artifacts, signal } = sources;
  const choices = permitted(plan, candidatesOf(wanted));
  for (const { key } of choices) {
    const digest = await providedDigest(key, sources);
    if (!digest) continue;
    requirePinned(plan, key, digest, SENT);
    return { key, digest };
  }
  let failure: unknown;
  for (const artifact of choices) {
    try {
      const blob = await artifacts.resolve(artifact, plan, signal);
      await artifacts.fetch(artifact, blob, plan, signal);
      return { key: artifact.key, digest: blob.digest };
    } catch (caught) {
      signal.throwIfAborted();
      failure ??= caught;
    }
  }
  throw failure;
}

async function providedDigest(key: string, { provided, store }: AddonSources): Promise<string | undefined> {
  const digest = provided[key]?.digest;
  return digest && (await store.holds(digest)) ? digest : undefined;
}

function about({ name, field }: PlannedAddon, found: Problem, plan: Plan): Problem {
  return { ...found, message: `${name}: ${found.message}`, source: plan.locate(...field) };
}

function problemsOf(caught: unknown): readonly Problem[] {
  if (!(caught instanceof InvalidValue)) return toKkError(caught).problems;
  return [problem({ code: "addon-invalid", message: caught.message, remedy: caught.remedy })];
}

async function manifestsOf(addon: PlannedAddon, context: Context): Promise<ResolvedAddon> {
  const { manifests: entries, namespace, isNetwork } = addon;
  const fetch = isNetwork ? fetchPluginManifest : fetchFile;
  const manifests: string[] = [];
  for (const { url, ...local } of entries) {
    const digest = url && (await context.file(urlKey(url), () => fetch(url, context)));
    const text = digest ? await readFile(context.store.path(digest), "utf8") : contentOf(local);
    // An empty answer would otherwise delete all that the add-on had.
    if (objectsIn(text, namespace).length === 0) {
      throw new InvalidValue(`manifest ${manifests.length + 1} has no objects`, "Mend it, or take it out.");
    }
    manifests.push(addon.configured?.(text) ?? text);
  }
  return { manifests, images: sourcesOf(manifests.flatMap(documentsIn).flatMap(imagesOf)) };
}

async function chartOf(addon: PlannedAddon, chart: PlannedChart, context: Context): Promise<ResolvedAddon> {
  const naming = context.plan.spec.images;
  const { digest, warnings } = await archiveOf(addon, chart, context);
  const label = await labelOf(context.store.path(digest));
  const found = await render(addon, digest, chart.values(context.plan, { rewrite: {} }), context);
  const installed = await render(addon, digest, chart.values(context.plan, naming), context);
  const withHelm3 = installed.images.flatMap(({ source, object, hook }) => {
    const [written, name] = [formatImageRef(source), formatImageRef(nameImage(source, naming))];
    if (!hook || written === name) return [];
    const message = `the hook ${object} uses ${written}, and Helm 3 lets nothing rename a hook's image`;
    const remedy = `Use Helm 4. Or set the chart's values so that it uses ${name}, and list ${written} under the add-on's \`images\`.`;
    return [problem({ code: "addon-invalid", message, remedy })];
  });
  // Unless the plan names Helm's version, only a node can tell which Helm it gets.
  if (withHelm3.length > 0 && context.plan.spec.helm?.version?.major === 3) throw new KkError(withHelm3);
  return {
    chart: { blob: create(BlobSchema, { digest }), label, crds: installed.crds },
    manifests: [],
    images: sourcesOf(found.images),
    warnings,
    withHelm3: withHelm3.map((found) => about(addon, found, context.plan)),
  };
}

/**
 * Gets a chart's archive. A digest in the plan is enforced. A digest in the repository's index only gives a warning,
 * since Helm ignores those and many are wrong.
 */
async function archiveOf(
  addon: PlannedAddon,
  chart: PlannedChart,
  context: Context,
): Promise<{ digest: string; warnings: Problem[] }> {
  let listed: string | undefined;
  const pin = chart.digest ?? pinOf(context.plan, chart.key);
  const fetch = async (): Promise<string> => {
    const fetched = await fetchChart(addon, { ...chart, digest: pin }, context);
    listed = fetched.listed;
    return fetched.digest;
  };
  const digest = await context.file(chart.key, fetch, chart.digest !== undefined);
  if (chart.digest && chart.digest !== digest) {
    throw new KkError({
      code: "digest-mismatch",
      message: `${chart.key} has the digest ${digest}, and the plan demands ${chart.digest}`,
      remedy: "If you have changed the chart's version, change chart.digest too. Otherwise do not trust this copy.",
    });
  }
  if (!listed || pin) return { digest, warnings: [] };
  const message = `${chart.key} has the digest ${digest}, but its repository's index lists ${listed}`;
  const how = addon.isNetwork
    ? `add \`${chart.key}: ${digest}\` to downloads.digests`
    : `set chart.digest to ${digest}`;
  const remedy = `It is used, as Helm would use it. If you trust it, ${how}.`;
  const warning = problem({ code: "digest-mismatch", message, remedy, warning: true });
  return { digest, warnings: [about(addon, warning, context.plan)] };
}

async function labelOf(archive: string): Promise<string> {
  const text = await readTarMember(archive, CHART_FILE).catch(() => undefined);
  const [chart] = documentsIn(text?.toString() ?? "");
  if (chart) return `${chart.get("name")} ${chart.get("version")}`;
  throw new InvalidValue(
    "the chart has no Chart.yaml",
    "Give a chart's folder, or the .tgz that `helm package` makes.",
  );
}

function sourcesOf(found: readonly FoundImage[]): ImageRef[] {
  return [...new Map(found.map(({ source }) => [formatImageRef(source), source])).values()];
}
