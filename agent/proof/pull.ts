import { create } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { digestOf } from "../../shared/blobs/digest.ts";
import { messageOf } from "../../shared/errors.ts";
import { type ImageDigests, ImageDigestsSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import type { HttpRequest, HttpResponse } from "../../shared/http/http-client.ts";
import { MANIFEST_TYPES, MOST_MANIFEST_BYTES } from "../../shared/registry/manifests.ts";
import { apiRootOf, authorityOf } from "../../shared/registry/model.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Version } from "../../shared/values/version.ts";
import { atLeast } from "../../shared/values/version.ts";
import { DIGEST, decoded, type Part, type Reading, readPart } from "./content.ts";
import { checkConfiguration, childrenOf, type Descriptor } from "./documents.ts";
import { asFault, Faulty, unusable } from "./faulty.ts";
import type { Route } from "./route.ts";
import type { Session } from "./session.ts";

/** A cache that has to ask its own upstream first is slow to answer. From 2.3, containerd waits as long. */
const PATIENCE_MS = 30_000;
/** For the first answer of the last host, where waiting longer would only put off the error. */
const LAST_ANSWER_MS = 10_000;
const SAMPLE_BYTES = 64 * 1024;
const LAYERS_AT_ONCE = 3;
const MOST_INDEXES = 8;
const ACCEPT = [...MANIFEST_TYPES, "*/*"].join(", ");

export interface PullOptions {
  readonly arch: string;
  readonly release: Version;
  /** The hosts that may say what the image's name stands for. */
  readonly resolvers: readonly Session[];
  /** Docker Hub counts reading a manifest as a pull, so where they are known it is enough that a host has the same. */
  readonly known?: ImageDigests;
  /** Until this time, layers are read to their end. */
  readonly wholeUntil?: number;
}

interface Resolved extends Descriptor {
  /** The host's limit allows no more pulls. */
  readonly isSpent: boolean;
}

/** Goes through a pull request by request as containerd does, and keeps nothing. */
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
    const stallMs = host === this.#route.hosts.at(-1) ? LAST_ANSWER_MS : PATIENCE_MS;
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
      throw new Faulty("registry-bad-answer", "the manifest is over 4 MiB", { odd: true });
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
      if (answer instanceof Faulty) return false;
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

  #read(kind: string, part: Part, reading: Omit<Reading, "get">): ReturnType<typeof readPart> {
    const get: Reading["get"] = (host, headers) =>
      this.#ask(host, `${kind}/${part.digest}`, { headers: { accept: ACCEPT, ...headers } });
    return readPart(this.#route, part, { ...reading, get });
  }

  async #ask(host: Session, path: string, request: HttpRequest): Promise<HttpResponse> {
    const { registry, repository } = this.#image;
    const url = new URL(`${apiRootOf(host.endpoint)}/${repository}/${path}`);
    if (host.endpoint.authority !== authorityOf(registry)) url.searchParams.set("ns", formatHostPort(registry));
    try {
      return await host.ask(url, { stallMs: PATIENCE_MS, ...request });
    } catch (caught) {
      // Before 2.3, containerd waits for a silent host until it gives up the whole pull.
      const hangs = asFault(caught).fault.silent && !atLeast(this.#options.release, 2, 3);
      throw hangs && host !== this.#route.hosts.at(-1) ? asFault(caught).with({ endsPull: true }) : caught;
    }
  }
}

/** It stops a little over the most that a manifest may have. */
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
