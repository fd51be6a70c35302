import { KkError } from "../../../shared/errors.ts";
import type { Block } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import { hasBlock, markerLines, withBlock, withoutBlock } from "../../../shared/marked-block.ts";
import { unifiedDiff } from "../../../shared/unified-diff.ts";
import { notAFile } from "../../host/file-errors.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import type { ActContext, Difference, ObserveContext, Resource } from "../resource.ts";

interface BlockState {
  readonly block: "current" | "stale" | "absent";
  /** The file is `unended` if its last line has no line end. */
  readonly file: "absent" | "ended" | "unended";
}

type Context = ObserveContext<Block, BlockState>;

// Each byte becomes one character, so that other owners' lines survive whatever their encoding is.
const asBytes = (text: string): string => Buffer.from(text).toString("latin1");
export const toBuffer = (bytes: string): Buffer => Buffer.from(bytes, "latin1");
export const toText = (bytes: Buffer | undefined): string => bytes?.toString("latin1") ?? "";

/** The resource for marked lines in a file that has other owners too. */
export const block: Resource<Block, BlockState> = {
  filesOnly: true,
  file: ({ path, marker }) => ({ path, marker }),
  isEasilyUndone: () => true,

  async observe(spec: Block, context: Context): Promise<BlockState> {
    checkMarker(spec);
    const text = await readBytes(context.host, spec.path);
    if (text === undefined) return { block: "absent", file: "absent" };
    const file = text === "" || text.endsWith("\n") ? "ended" : "unended";
    if (text === wanted(text, spec, context)) return { block: "current", file };
    return { block: hasBlock(text, asBytes(spec.marker)) ? "stale" : "absent", file };
  },

  compare({ path, marker }: Block, state: BlockState): Difference | undefined {
    if (state.block === "current") return undefined;
    return { summary: `${state.block === "absent" ? "add" : "update"} the block "${marker}" in ${path}` };
  },

  async diff(spec: Block, context: Context): Promise<string | undefined> {
    const text = await readBytes(context.host, spec.path);
    return publicDiff(context.host, spec.path, text, wanted(text ?? "", spec, context));
  },

  async apply(spec: Block, _state: BlockState, context: ActContext & Context): Promise<void> {
    await context.files.edit(
      spec.path,
      (bytes) => toBuffer(wanted(toText(bytes), spec, context)),
      asBytes(spec.marker),
    );
  },

  async unmanage(spec: Block, original: BlockState, { host, files }: ActContext): Promise<void> {
    const text = await readBytes(host, spec.path);
    const rest = withoutOwnBlock(text, spec, original);
    if (rest === text) return;
    if (rest === undefined) await files.remove(await host.realPath(spec.path));
    else
      await files.edit(
        spec.path,
        (bytes) => toBuffer(withoutOwnBlock(toText(bytes), spec, original) ?? ""),
        asBytes(spec.marker),
      );
  },

  async unmanageDiff(spec: Block, original: BlockState, { host }: ReadContext): Promise<string | undefined> {
    const text = await readBytes(host, spec.path);
    return publicDiff(host, spec.path, text, withoutOwnBlock(text, spec, original));
  },
};

function wanted(text: string, { marker, content }: Block, { owned }: Context): string {
  return withBlock(text, asBytes(marker), asBytes(content), asBytes(owned?.spec.content ?? ""));
}

/** Gives the text without the block, or undefined if the file should then not exist. */
function withoutOwnBlock(
  text: string | undefined,
  { marker, content }: Block,
  original: BlockState,
): string | undefined {
  if (text === undefined) return undefined;
  const rest = withoutBlock(text, asBytes(marker), asBytes(content));
  if (rest === "" && original.file === "absent") return undefined;
  const wasLast = text.endsWith(`${markerLines(asBytes(marker))[1]}\n`);
  return original.file === "unended" && wasLast ? rest.replace(/\n$/, "") : rest;
}

async function readBytes(host: ReadHost, path: string): Promise<string | undefined> {
  const info = await host.stat(path);
  if (info && info.type !== "file") throw notAFile(path);
  return (await host.read(path))?.toString("latin1");
}

/** The lines around a block are not the plan's, and may be secret. */
export async function publicDiff(
  host: ReadHost,
  path: string,
  before?: string,
  after?: string,
): Promise<string | undefined> {
  const info = await host.stat(path);
  if (info && !(info.mode & 0o004)) return undefined;
  return unifiedDiff(path, before && toBuffer(before), after && toBuffer(after));
}

function checkMarker({ path, marker, content }: Block): void {
  const markers: string[] = markerLines(marker);
  if (
    marker.trim() !== "" &&
    !marker.includes("\n") &&
    !content.split("\n").some((line) => markers.includes(line.trim()))
  )
    return;
  throw new KkError({
    code: "plan-invalid",
    message: `the block for ${path} has a marker that is not one line, or that its content repeats`,
    remedy: "Choose another marker.",
  });
}
