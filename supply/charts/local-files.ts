import { stat } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { helmArtifact, usesHelm } from "../../compile/addons/helm.ts";
import { plannedAddons, urlKey } from "../../compile/addons/planned.ts";
import { candidatesOf } from "../../compile/core/artifact.ts";
import type { LocalBlob } from "../../shared/blobs/chunks.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import type { Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { readRegularFile } from "../../shared/input-file.ts";
import { ARCHES } from "../../shared/values/arch.ts";
import { artifactInFolder } from "../downloads/local-files.ts";
import { resolvePlanPath, whyUnreadable } from "../plan-files/files.ts";
import type { LoadedPlan } from "../plan-files/read-plan.ts";
import { packChart } from "./pack-chart.ts";
import { localHelmArtifact } from "./render.ts";

/** What rendering the add-ons needs from this machine, by key: their own charts, and what the downloads folder has. */
export async function localAddonFiles({
  plan,
  folder,
}: Pick<LoadedPlan, "plan" | "folder">): Promise<Map<string, LocalBlob>> {
  const found = new Map<string, LocalBlob>();
  if (!plan.spec.kubernetes) return found;
  const addons = plannedAddons(plan);
  for (const { chart, field } of addons) {
    if (chart?.path === undefined) continue;
    found.set(chart.key, await read(resolvePlanPath(folder, chart.path), plan.locate(...field, "chart", "path")));
  }
  if (plan.spec.downloads.folder === undefined) return found;

  const downloads = resolvePlanPath(folder, plan.spec.downloads.folder);
  const published = addons.flatMap(({ chart, manifests }) => [
    ...(chart?.repository ? [chart.key] : []),
    ...manifests.flatMap(({ url }) => (url ? [urlKey(url)] : [])),
  ]);
  for (const key of published) {
    const path = join(downloads, key);
    const info = await stat(path).catch(() => undefined);
    if (info?.isFile()) found.set(key, await read(path, plan.locate("downloads", "folder")));
  }
  // The coordinator may be on this machine or on a server.
  const helms = [localHelmArtifact(plan), ...ARCHES.map((arch) => helmArtifact(plan.spec, `linux-${arch}`))];
  for (const artifact of usesHelm(plan) ? helms.flatMap(candidatesOf) : []) {
    const blob = await artifactInFolder(downloads, artifact, plan);
    if (blob) found.set(artifact.key, blob);
  }
  return found;
}

async function read(path: string, source: Source): Promise<LocalBlob> {
  try {
    const bytes = (await stat(path)).isDirectory() ? await packChart(path) : await readRegularFile(path);
    return { name: path, digest: digestOf(bytes), size: bytes.length, open: () => Readable.from([bytes]) };
  } catch (cause) {
    const message = whyUnreadable((cause as { path?: string }).path ?? path, cause);
    const remedy = "Give a chart's folder or .tgz, relative to the plan's folder.";
    throw new KkError({ code: "input-unreadable", message, remedy, source }, { cause });
  }
}
