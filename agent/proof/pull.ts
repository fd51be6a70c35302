import { create } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { digestOf } from "../../shared/blobs/digest.ts";
import { messageOf } from "../../shared/errors.ts";
import { type ImageDigests, ImageDigestsSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import type { HttpRequest, HttpResponse } from "../../shared/http/http-client.ts";
import { parseObject } from "../../shared/json.ts";
import { IMAGE_TYPES, INDEX_TYPES, MANIFEST_TYPES, MOST_MANIFEST_BYTES } from "../../shared/registry/manifests.ts";
import { apiRootOf, authorityOf } from "../../shared/registry/model.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { atLeast, type Version } from "../../shared/values/version.ts";
import { DIGEST, decoded, type Part, type Reading, readPart } from "./content.ts";
import { asFault, ProbeFault, unusable } from "./fault.ts";
import type { Route } from "./route.ts";
import type { Session } from "./session.ts";

/** A cache that has to ask its own upstream first is slow to answer. From 2.3, containerd waits as long. */
const STALL_MS = 30_000;
/** The wait for the first answer of the last host, where waiting longer would only put off the error. */
const LAST_ANSWER_MS = 10_000;
const SAMPLE_BYTES = 64 * 1024;
const LAYERS_AT_ONCE = 3;
const MOST_INDEXES = 8;
const ACCEPT = [...MANIFEST_TYPES, "*/*"].join(", ");
/** The variants that every processor of its architecture runs. */
const BASE_VARIANTS = ["", "v1", "v8"];
/** A document is held in memory, and its size is the registry's word. */
const MOST_DOCUMENT_BYTES = 32 * 1024 * 1024;
const LAYER_TYPE = /^application\/vnd\.(oci\.image\.layer|docker\.image\.rootfs)\./;

/** What a simulated pull is to fetch, and as which containerd. */
export interface PullOptions {
  readonly arch: string;
  readonly release: Version;
  /** Docker does not tell a mirror whose image it wants. */
  readonly asDocker?: boolean;
  /** The hosts that may say what the image's name stands for. */
  readonly resolvers: readonly Session[];
  /** The image's digests, if known. A host then only has to have the same, as Docker Hub counts each read manifest. */
  readonly known?: ImageDigests;
  /** Until this time, layers are read to their end. */
  readonly wholeUntil?: number;
}

interface Resolved extends Descriptor {
  /** The host's limit allows no more pulls. */
  readonly isSpent: boolean;
}

/** A simulated pull, which goes request by request as containerd does, and keeps nothing. */
export class Pull {
  /** Some layer was not read to its end. */
  sampled = false;
  readonly #route: Route;
  readonly #image: ImageRef;
  readonly #options: PullOptions;

  constructor(route: Route, image: ImageRef, options: PullOptions) {
    this.#route = route;
    this.#image = image;
    this.#options = options;
  }

  async run(): Promise<ImageDigests> {
    const { resolvers: among, known, arch, wholeUntil } = this.#options;
    const route = this.#route;
    const [resolver, root] = await route.first((host) => this.#resolve(host), { among, sideBySide: true });
    const isKnown = known && known.layers.length > 0 && (await this.#hasManifests(resolver, root, known));
    const digests = isKnown ? known : await this.#readManifests(root);
    const config = { noun: "the configuration", digest: digests.config, size: Number(digests.configSize) };
    await this.#readDocument("blobs", config, (text) => checkConfiguration(text, arch, digests.layers.length));
    const sample = { bytes: SAMPLE_BYTES, until: wholeUntil };
    const limit = pLimit(LAYERS_AT_ONCE);
    await limit
      .map(digests.layers, async ({ digest, size }) => {
        const [, whole] = await this.#read("blobs", { noun: "the layer", digest, size: Number(size) }, { sample });
        this.sampled ||= !whole;
      })
      .finally(limit.clearQueue);
    return digests;
  }

  /** The first host that answers with a success has the last word, whatever it says. */
  async #resolve(host: Session): Promise<Resolved> {
    const path = `manifests/${this.#image.digest ?? this.#image.tag}`;
    const stallMs = host === this.#route.hosts.at(-1) ? LAST_ANSWER_MS : STALL_MS;
    const ask = (method: "HEAD" | "GET"): Promise<HttpResponse> =>
      this.#ask(host, path, { method, stallMs, headers: { accept: ACCEPT } });
    let response = await ask("HEAD")
      .catch((caught: unknown) => (asFault(caught).fault.status === 405 ? ask("GET") : Promise.reject(caught)))
      .catch((caught: unknown) => {
        const { status = 400 } = asFault(caught).fault;
        throw status < 400 ? asFault(caught).with({ endsPull: true }) : caught;
      });
    await response.discard();
    const isSpent = /^0\b/.test(response.header("ratelimit-remaining") ?? "");
    let size = Number(response.header("content-length") ?? -1);
    let digest = this.#image.digest ?? (size < 0 ? "" : (response.header("docker-content-digest") ?? ""));
    if (digest && !DIGEST.test(digest)) throw unusable("its Docker-Content-Digest is no digest");
    if (!digest || size < 0) {
      response = await ask("GET").catch((caught: unknown) => Promise.reject(asFault(caught).with({ endsPull: true })));
      const body = await bodyOf(response);
      [digest, size] = [digest || digestOf(body), body.length];
    }
    if (size > MOST_MANIFEST_BYTES)
      throw new ProbeFault("registry-bad-answer", "the manifest is over 4 MiB", { odd: true });
    const [mediaType = ""] = (response.header("content-type") ?? "").split(";");
    if (!MANIFEST_TYPES.includes(mediaType)) {
      throw unusable(`it answers HTTP ${response.status} with ${mediaType.slice(0, 80) || "no type"} for a manifest`);
    }
    if (size === 0) throw unusable("it says that the manifest is empty");
    return { digest, size, mediaType, isSpent };
  }

  async #hasManifests(host: Session, root: Resolved, { manifests: [first, ...rest] }: ImageDigests): Promise<boolean> {
    if (root.isSpent || root.digest !== first) return false;
    for (const digest of rest) {
      const request = { method: "HEAD", headers: { accept: ACCEPT } };
      const answer = await this.#ask(host, `manifests/${digest}`, request).catch(asFault);
      if (answer instanceof ProbeFault) return false;
      await answer.discard();
      if (answer.header("docker-content-digest") !== digest) return false;
    }
    return true;
  }

  async #readManifests(root: Descriptor): Promise<ImageDigests> {
    const manifests: string[] = [];
    for (let next = root; ; ) {
      const { digest, size, mediaType } = next;
      manifests.push(digest);
      const children = await this.#readDocument("manifests", { noun: "the manifest", digest, size }, (text) => {
        if (manifests.length > MOST_INDEXES) throw unusable("its indexes list only further indexes");
        return childrenOf(text, mediaType, this.#options.arch);
      });
      if ("manifest" in children) {
        next = children.manifest;
        continue;
      }
      const { config, layers } = children;
      return create(ImageDigestsSchema, {
        manifests,
        config: config.digest,
        configSize: BigInt(config.size),
        layers: layers.map((layer) => ({ digest: layer.digest, size: BigInt(layer.size) })),
      });
    }
  }

  async #readDocument<Read>(kind: string, part: Part, parse: (text: string) => Read): Promise<Read> {
    const chunks: Uint8Array[] = [];
    const [host] = await this.#read(kind, part, { onChunk: (chunk) => chunks.push(chunk) });
    try {
      return parse(Buffer.concat(chunks).toString());
    } catch (caught) {
      throw this.#route.fail(host, asFault(caught));
    }
  }

  #read(kind: string, part: Part, reading: Omit<Reading, "get" | "opensGzip">): ReturnType<typeof readPart> {
    const get: Reading["get"] = (host, headers) =>
      this.#ask(host, `${kind}/${part.digest}`, { headers: { accept: ACCEPT, ...headers } });
    return readPart(this.#route, part, { ...reading, get, opensGzip: atLeast(this.#options.release, 2, 0) });
  }

  async #ask(host: Session, path: string, request: HttpRequest): Promise<HttpResponse> {
    const { registry, repository } = this.#image;
    const url = new URL(`${apiRootOf(host.endpoint)}/${repository}/${path}`);
    if (!this.#options.asDocker && host.endpoint.authority !== authorityOf(registry))
      url.searchParams.set("ns", formatHostPort(registry));
    try {
      return await host.ask(url, { stallMs: STALL_MS, ...request });
    } catch (caught) {
      // Before 2.3, containerd waits for a silent host until it gives up the whole pull.
      const hangs = asFault(caught).fault.silent && !atLeast(this.#options.release, 2, 3);
      throw hangs && host !== this.#route.hosts.at(-1) ? asFault(caught).with({ endsPull: true }) : caught;
    }
  }
}

/** Reads a manifest's body, and stops a little over the most that a manifest may have. */
async function bodyOf(response: HttpResponse): Promise<Buffer> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  try {
    for await (const chunk of decoded(response)) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MOST_MANIFEST_BYTES) break;
    }
  } catch (caught) {
    throw unusable(`the manifest cannot be read: ${messageOf(caught)}`);
  }
  return Buffer.concat(chunks);
}

interface Platform {
  readonly os?: string;
  readonly architecture?: string;
  readonly variant?: string;
}

/** An OCI descriptor, which names a part of an image. */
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

/** Gives what a pull reads next. containerd goes by the type that the document was announced with. */
function childrenOf(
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

function checkConfiguration(text: string, arch: string, layers: number): void {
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
  throw new ProbeFault("image-no-platform", `no linux/${arch} among ${[...new Set(names)].join(", ")}`);
}
