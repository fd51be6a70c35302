import { parseObject } from "../../shared/json.ts";
import { IMAGE_TYPES, INDEX_TYPES, MANIFEST_TYPES } from "../../shared/registry/manifests.ts";
import { DIGEST } from "./content.ts";
import { Faulty, unusable } from "./faulty.ts";

interface Platform {
  readonly os?: string;
  readonly architecture?: string;
  readonly variant?: string;
}

export interface Descriptor {
  readonly mediaType: string;
  readonly digest: string;
  readonly size: number;
  readonly platform?: Platform;
}

/** An index, a manifest or an image's configuration, as far as it can be trusted to be one. */
interface Document extends Platform {
  readonly mediaType?: string;
  readonly manifests?: readonly (Partial<Descriptor> | null)[];
  readonly config?: Partial<Descriptor>;
  readonly layers?: readonly (Partial<Descriptor> | null)[];
  readonly rootfs?: { readonly diff_ids?: readonly string[] };
}

/** What every processor of its architecture runs. */
const BASE_VARIANTS = ["", "v1", "v8"];
/** A document is held in memory, and its size is the registry's word. */
const MOST_DOCUMENT_BYTES = 32 * 1024 * 1024;
const LAYER_TYPE = /^application\/vnd\.(oci\.image\.layer|docker\.image\.rootfs)\./;

/** What a pull reads next. containerd goes by the type that the document was announced with. */
export function childrenOf(
  text: string,
  announced: string,
  arch: string,
): { manifest: Descriptor } | { config: Descriptor; layers: Descriptor[] } {
  const { mediaType = "", manifests, config, layers }: Document = parseObject(text);
  if (INDEX_TYPES.includes(announced)) {
    if (!Array.isArray(manifests) || config || layers || IMAGE_TYPES.includes(mediaType))
      throw unusable("what it calls an index is none");
    const offered = manifests.map((one: Partial<Descriptor> | null) => one?.platform);
    const manifest = checked(manifests[platformAmong(offered, arch)], MOST_DOCUMENT_BYTES);
    if (!MANIFEST_TYPES.includes(manifest.mediaType)) throw unusable("its index lists what is no manifest");
    return { manifest };
  }
  if (!config || manifests || INDEX_TYPES.includes(mediaType)) throw unusable("what it calls a manifest is none");
  const listed = (Array.isArray(layers) ? layers : []).map((layer) => checked(layer));
  return {
    config: checked(config, MOST_DOCUMENT_BYTES),
    layers: listed.filter((one) => LAYER_TYPE.test(one.mediaType)),
  };
}

export function checkConfiguration(text: string, arch: string, layers: number): void {
  const config: Document = parseObject(text);
  if (config.architecture) platformAmong([{ os: config.os, architecture: config.architecture }], arch);
  const named = config.rootfs?.diff_ids?.length;
  if (named !== layers) throw unusable(`the manifest has ${layers} layers, and the configuration ${named ?? "none"}`);
}

function checked(descriptor: Partial<Descriptor> | null | undefined, most = Number.MAX_SAFE_INTEGER): Descriptor {
  const { mediaType, digest, size = 0 } = descriptor ?? {};
  if (typeof digest === "string" && DIGEST.test(digest) && Number.isInteger(size) && size > 0 && size <= most)
    return { mediaType: String(mediaType), digest, size };
  throw unusable("a manifest names a part with no proper digest or size");
}

/** An entry with no platform is for any, and is taken last. */
function platformAmong(offered: readonly (Platform | undefined)[], arch: string): number {
  const fits = (one: Platform | undefined): boolean =>
    one?.os === "linux" && one.architecture === arch && BASE_VARIANTS.includes(one.variant ?? "");
  const index = offered.some(fits) ? offered.findIndex(fits) : offered.findIndex((one) => !one);
  if (index >= 0) return index;
  const names = offered
    .map((one) => [one?.os, one?.architecture, one?.variant].filter(Boolean).join("/"))
    .filter((name) => name !== "unknown/unknown");
  throw new Faulty("image-no-platform", `no linux/${arch} among ${[...new Set(names)].join(", ")}`);
}
