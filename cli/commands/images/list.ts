import { planImages } from "../../../compile/images/planned.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { addonsForImages } from "../../../supply/local-addons.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import { type OutputOptions, printJson } from "../../output/format.ts";

export async function list(path: string, { output }: OutputOptions): Promise<void> {
  const loaded = await readPlan(path, { needs: ["addons"], hostless: true });
  const images = planImages(loaded.plan, await addonsForImages(loaded)).map(({ source, ref }) => ({
    source: formatImageRef(source),
    ref: formatImageRef(ref),
  }));
  if (output === "json") printJson(images);
  else process.stdout.write(images.map(({ ref }) => `${ref}\n`).join(""));
}
