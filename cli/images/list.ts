import { planImages } from "../../coordinator/compile/index.ts";
import { formatImageRef } from "../../shared/registry/reference.ts";
import { type OutputOptions, printJson } from "../output/format.ts";
import { readPlan } from "../plan/index.ts";

export async function list(path: string, { output }: OutputOptions): Promise<void> {
  const { plan } = await readPlan(path, { needs: [], hostless: true });
  const images = planImages(plan).map(({ source, ref }) => ({
    source: formatImageRef(source),
    ref: formatImageRef(ref),
  }));
  if (output === "json") printJson(images);
  else process.stdout.write(images.map(({ ref }) => `${ref}\n`).join(""));
}
