import { setTimeout as sleep } from "node:timers/promises";
import { digestOf } from "../blobs/digest.ts";
import { isTransientStatus, parseRetryAfter } from "../http/failure.ts";
import type { HttpResponse } from "../http/http-client.ts";
import { parseObject } from "../json.ts";
import { formatHostPort } from "../values/host.ts";
import { type Fault, faultOfAnswer, faultOfError } from "./causes.ts";
import type { RegistryClient } from "./client.ts";
import { TokenRefusal } from "./login.ts";
import { authorityOf, hasLogin, originOf } from "./model.ts";
import type { ImageRef } from "./reference.ts";

export const MANIFEST_TYPES = [
  "application/vnd.oci.image.index.v1+json",
  "application/vnd.oci.image.manifest.v1+json",
  "application/vnd.docker.distribution.manifest.list.v2+json",
  "application/vnd.docker.distribution.manifest.v2+json",
];
export const MOST_MANIFEST_BYTES = 4 * 1024 * 1024;

/** As many as containerd makes. */
const ATTEMPTS = 5;
const FIRST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 2000;

/** What a pull for one architecture reads before the layers. */
export interface ImageDigests {
  /** From the one that the image's name leads to, down to the platform's own. */
  readonly manifests: string[];
  readonly config: string;
}

/** It has no cause if the host served. */
export interface Outcome extends Partial<Fault> {
  readonly digests?: ImageDigests;
}

interface Platform {
  readonly os?: string;
  readonly architecture?: string;
}

interface Descriptor {
  readonly digest?: string;
  readonly platform?: Platform;
}

/** An index, a manifest or an image's configuration. */
interface Document extends Platform {
  readonly manifests?: readonly (Descriptor | null)[];
  readonly config?: Descriptor;
}

class Faulty extends Error {
  readonly fault: Fault;

  constructor(fault: Fault) {
    super(fault.cause);
    this.fault = fault;
  }
}

/**
 * Reads what a pull reads before the layers: the index, the platform's manifest and its configuration. Docker Hub
 * counts reading a manifest as a pull, so where they are `known` it is enough that the host has the same ones.
 */
export function probeImage(
  client: RegistryClient,
  image: ImageRef,
  arch: string,
  signal: AbortSignal,
  known?: ImageDigests,
): Promise<Outcome> {
  const name = image.digest ?? image.tag ?? "";
  const mirrored = client.endpoint.authority !== authorityOf(image.registry);
  const query = mirrored ? `?ns=${encodeURIComponent(formatHostPort(image.registry))}` : "";
  const ask = (method: "GET" | "HEAD", kind: "manifests" | "blobs", reference: string): Promise<HttpResponse> => {
    if (!/^[\w.:-]+$/.test(reference)) throw new Faulty({ cause: "registry-bad-answer", detail: "not an OCI image" });
    const headers = { accept: [...MANIFEST_TYPES, "*/*"].join(", ") };
    const request = { method, path: `${kind}/${reference}${query}`, headers, signal };
    return patiently(() => client.request(image.repository, request), signal);
  };
  const read = async (kind: "manifests" | "blobs", reference: string): Promise<Document & { digest: string }> => {
    const response = await ask("GET", kind, reference);
    if (response.status !== 200) throw new Faulty(await faultOf(client, response));
    const bytes = await response.bytes(MOST_MANIFEST_BYTES);
    const digest = digestOf(bytes);
    if (reference.startsWith("sha256:") && reference !== digest) {
      throw new Faulty({ cause: "registry-bad-answer", detail: `the content of ${reference} has another digest` });
    }
    return { ...parseObject(bytes.toString()), digest };
  };
  const requirePlatform = (offered: readonly (Platform | undefined)[]): number => {
    const index = offered.findIndex((one) => !one || (one.os === "linux" && one.architecture === arch));
    if (index >= 0) return index;
    const names = offered.map((one) => `${one?.os}/${one?.architecture}`).filter((name) => name !== "unknown/unknown");
    throw new Faulty({
      cause: "image-no-platform",
      detail: `no linux/${arch} among ${[...new Set(names)].join(", ")}`,
    });
  };

  const readManifests = async (): Promise<ImageDigests> => {
    let manifest = await read("manifests", name);
    const manifests = [manifest.digest];
    // An index may list indexes; the digest check rules out a cycle.
    while (Array.isArray(manifest.manifests)) {
      const children: readonly (Descriptor | null)[] = manifest.manifests;
      const child = children[requirePlatform(children.map((one) => one?.platform))]?.digest ?? "";
      manifest = await read("manifests", /^sha256:/.test(child) ? child : "");
      manifests.push(manifest.digest);
    }
    return { manifests, config: String(manifest.config?.digest ?? "") };
  };
  const hasManifests = async ({ manifests }: ImageDigests): Promise<boolean> => {
    for (const [depth, digest] of manifests.entries()) {
      const response = await ask("HEAD", "manifests", depth === 0 ? name : digest);
      await response.discard();
      const isSpent = /^0\b/.test(response.header("ratelimit-remaining") ?? "");
      if (response.status !== 200 || response.header("docker-content-digest") !== digest || isSpent) return false;
    }
    return manifests.length > 0;
  };

  return attempt(client, signal, async () => {
    const digests = known && (await hasManifests(known)) ? known : await readManifests();
    // Blobs often come from another host, which this node must reach too.
    const config = await read("blobs", digests.config);
    if (config.architecture) requirePlatform([config]);
    return digests;
  });
}

/** Whether a host is a registry that can be reached, and takes its login if it has one. */
export function probeHost(client: RegistryClient, signal: AbortSignal): Promise<Outcome> {
  const { endpoint } = client;
  return attempt(client, signal, async () => {
    let response: HttpResponse;
    try {
      response = await patiently(() => client.ping(signal), signal);
    } catch (caught) {
      // Many token services refuse an anonymous request that names no repository.
      if (caught instanceof TokenRefusal && !hasLogin(endpoint)) return undefined;
      throw caught;
    }
    const rootNeedNotExist = response.status === 404 && (endpoint.prefix !== "" || endpoint.apiPath !== "");
    if (response.status === 200 || rootNeedNotExist || (response.status === 401 && asksForToken(response))) {
      await response.discard();
      return undefined;
    }
    const fault = await faultOf(client, response);
    throw new Faulty(fault.cause === "image-not-found" ? { ...fault, cause: "registry-bad-answer" } : fault);
  });
}

/** Asks again while the registry or its token service is busy. The last answer is given whatever it is. */
async function patiently(send: () => Promise<HttpResponse>, signal: AbortSignal): Promise<HttpResponse> {
  for (let tries = 1; tries < ATTEMPTS; tries++) {
    let askedMs: number | undefined;
    try {
      const response = await send();
      if (!isTransientStatus(response.status)) return response;
      await response.discard();
      askedMs = parseRetryAfter(response.header("retry-after"));
    } catch (caught) {
      if (!(caught instanceof TokenRefusal && caught.transient)) throw caught;
      askedMs = caught.retryAfterMs;
    }
    const waitMs = Math.max(askedMs ?? 0, FIRST_WAIT_MS * 2 ** (tries - 1));
    await sleep(Math.min(waitMs, LONGEST_WAIT_MS), undefined, { signal });
  }
  return send();
}

async function attempt(
  client: RegistryClient,
  signal: AbortSignal,
  work: () => Promise<ImageDigests | undefined>,
): Promise<Outcome> {
  try {
    return { digests: await work() };
  } catch (caught) {
    signal.throwIfAborted();
    if (caught instanceof Faulty) return caught.fault;
    if (!(caught instanceof TokenRefusal)) return faultOfError(caught, proxyOf(client));
    const { status = 0, message: detail } = caught;
    const login = hasLogin(client.endpoint);
    if (login && [400, 401, 403].includes(status)) return { cause: "registry-login-rejected", detail };
    const { cause } = faultOfAnswer({ status, text: "", hasLogin: login, withToken: false });
    return { cause: cause === "image-not-found" ? "registry-bad-answer" : cause, detail };
  }
}

async function faultOf(client: RegistryClient, response: HttpResponse): Promise<Fault> {
  const text = String(await response.bytes(16_384).catch(() => ""));
  const fromRegistry =
    response.header("docker-distribution-api-version") !== undefined || "errors" in parseObject(text);
  return faultOfAnswer({
    status: response.status,
    text,
    hasLogin: hasLogin(client.endpoint),
    withToken: asksForToken(response),
    // Inside a tunnel, only the far end can answer.
    proxy: fromRegistry || response.url.protocol === "https:" ? undefined : proxyOf(client),
  });
}

function asksForToken(response: HttpResponse): boolean {
  return /^bearer/i.test(response.header("www-authenticate") ?? "");
}

function proxyOf(client: RegistryClient): URL | undefined {
  return client.routeTo(new URL(originOf(client.endpoint))).proxy;
}
