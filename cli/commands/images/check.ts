import { besideApplied } from "../../../client/applied.ts";
import { withCoordinator } from "../../../client/connect.ts";
import { listArtifacts, uploadMissing } from "../../../client/upload.ts";
import { groupBy } from "../../../shared/collections.ts";
import { hasFailure } from "../../../shared/errors.ts";
import type { CheckedImage, CheckImagesResponse } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { counted } from "../../../shared/words.ts";
import { localAddonFiles } from "../../../supply/charts/local-files.ts";
import { readPlan } from "../../../supply/plan-files/read-plan.ts";
import { formatTable, type OutputOptions } from "../../output/format.ts";
import { formatNodes, report } from "../../output/problems.ts";

export interface CheckFlags extends OutputOptions {
  readonly limit?: string[];
  readonly context?: string;
}

interface ImageView {
  readonly ref: string;
  readonly state: "served" | "failed" | "bundled";
  readonly present: boolean | null;
  readonly servedBy: string | null;
  readonly sampled: boolean;
  readonly rehearsedBy: string | null;
}

export async function check(path: string, flags: CheckFlags): Promise<void> {
  const loaded = await readPlan(path, { ...besideApplied(flags), needs: ["secrets", "files"] });
  const checked = await withCoordinator(flags, async (client) => {
    await listArtifacts(loaded);
    // The coordinator renders the add-ons to find their images.
    await uploadMissing(client, [...(await localAddonFiles(loaded)).values()]);
    return client.checkImages({ plan: loaded.input, limit: flags.limit, prepareSite: true });
  });
  const nodes = checked.nodes.map(({ node, images }) => ({ name: node, images: images.map(viewOf) }));
  report(flags, { text: describe(checked), json: { plan: loaded.plan.name, nodes }, problems: checked.problems });
}

function viewOf({ ref, result }: CheckedImage): ImageView {
  const last = result?.attempts.at(-1);
  const servedBy = last?.cause === "" ? last.url.replace(/\/v2(?=\/|$)/, "") : null;
  return {
    ref,
    state: result ? (servedBy ? "served" : "failed") : "bundled",
    present: result?.present ?? null,
    servedBy,
    sampled: result?.sampled ?? false,
    rehearsedBy: result?.rehearsedBy || null,
  };
}

function describe({ nodes, problems }: CheckImagesResponse): string {
  if (nodes.length === 0) return hasFailure(problems) ? "" : "No node pulls images, so there is nothing to check.\n";
  const all = nodes.flatMap(({ node, images }) => images.map((image) => ({ node, ...viewOf(image) })));
  const where = counted(nodes.length, "node");
  if (all.length === 0) return `The plan lists no images. Its registries and mirrors were asked from ${where}.\n`;
  const groups = groupBy(all, ({ ref }) => ref).flatMap((ofImage) =>
    groupBy(ofImage, ({ state, servedBy }) => `${state} ${servedBy}`),
  );
  const rows = groups.map((group) => {
    const [{ ref, state, servedBy }] = group;
    return [ref, state, servedBy ?? "", formatNodes(group.map(({ node }) => node))];
  });
  const imagesOf = (views: readonly ImageView[]): number => new Set(views.map(({ ref }) => ref)).size;
  const failed = imagesOf(all.filter(({ state }) => state === "failed"));
  const sampled = imagesOf(all.filter((image) => image.sampled && image.state === "served"));
  const lines = [
    `Checked ${counted(imagesOf(all), "image")} on ${where}${failed > 0 ? `: ${failed} cannot be pulled` : ""}.`,
    ...(sampled > 0 ? [`Of ${counted(sampled, "image")}, some layers were not read to their end.`] : []),
  ];
  return `${formatTable(["IMAGE", "STATE", "FROM", "NODES"], rows)}\n${lines.join("\n")}\n`;
}
