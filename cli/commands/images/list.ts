import { needsRendering } from "../../../compile/addons/planned.ts";
import type { ResolvedAddons } from "../../../compile/core/addon.ts";
import { planImages } from "../../../compile/images/planned.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { resolveAddonsHere } from "../../../supply/local-addons.ts";
import { type LoadedPlan, readPlan } from "../../../supply/plan-files/read-plan.ts";
import { openSession } from "../../../supply/session.ts";
import { type OutputOptions, printJson } from "../../output/format.ts";
import { printProblems } from "../../output/problems.ts";

export async function list(path: string, { output }: OutputOptions): Promise<void> {
  const loaded = await readPlan(path, { needs: ["addons"], hostless: true });
  const images = planImages(loaded.plan, await addonsForImages(loaded)).map(({ source, ref }) => ({
    source: formatImageRef(source),
    ref: formatImageRef(ref),
  }));
  if (output === "json") printJson(images);
  else process.stdout.write(images.map(({ ref }) => `${ref}\n`).join(""));
}

/**
 * Renders the add-ons to find their images. That is skipped if kkctl knows them all, as for a pinned network plugin.
 */
async function addonsForImages(loaded: LoadedPlan): Promise<{ addons?: ResolvedAddons }> {
  if (!needsRendering(loaded.plan)) return {};
  const local = await resolveAddonsHere(loaded, await openSession(loaded, {}));
  printProblems(local.warnings);
  return local;
}
