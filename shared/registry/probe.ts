import { digestOf } from "../blobs/digest.ts";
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

/** Reads what a pull reads before the layers: the index, the platform's manifest and its configuration. */
export function probeImage(
  client: RegistryClient,
  image: ImageRef,
  arch: string,
  signal: AbortSignal,
): Promise<Fault | undefined> {
  const mirrored = client.endpoint.authority !== authorityOf(image.registry);
  const query = mirrored ? `?ns=${encodeURIComponent(formatHostPort(image.registry))}` : "";
  const read = async (kind: "manifests" | "blobs", reference = ""): Promise<Document> => {
    if (!/^[\w.:-]+$/.test(reference)) throw new Faulty({ cause: "registry-bad-answer", detail: "not an OCI image" });
    const headers = { accept: [...MANIFEST_TYPES, "*/*"].join(", ") };
    const response = await client.request(image.repository, { path: `${kind}/${reference}${query}`, headers, signal });
    if (response.status !== 200) throw new Faulty(await faultOf(client, response));
    const bytes = await response.bytes(MOST_MANIFEST_BYTES);
    if (reference.startsWith("sha256:") && reference !== digestOf(bytes)) {
      throw new Faulty({ cause: "registry-bad-answer", detail: `the content of ${reference} has another digest` });
    }
    return parseObject(bytes.toString());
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

  return attempt(client, signal, async () => {
    let manifest = await read("manifests", image.digest ?? image.tag);
    // An index may list indexes; the digest check rules out a cycle.
    while (Array.isArray(manifest.manifests)) {
      const children: readonly (Descriptor | null)[] = manifest.manifests;
      const child = children[requirePlatform(children.map((one) => one?.platform))];
      manifest = await read("manifests", /^sha256:/.test(child?.digest ?? "") ? child?.digest : "");
    }
    const config = await read("blobs", manifest.config?.digest);
    if (config.architecture) requirePlatform([config]);
  });
}

/** Whether a host is a registry that can be reached, and takes its login if it has one. */
export function probeHost(client: RegistryClient, signal: AbortSignal): Promise<Fault | undefined> {
  const { endpoint } = client;
  return attempt(client, signal, async () => {
    let response: HttpResponse;
    try {
      response = await client.ping(signal);
    } catch (caught) {
      // Many token services refuse an anonymous request that names no repository.
      if (caught instanceof TokenRefusal && !hasLogin(endpoint)) return;
      throw caught;
    }
    const rootNeedNotExist = response.status === 404 && (endpoint.prefix !== "" || endpoint.apiPath !== "");
    if (response.status === 200 || rootNeedNotExist || (response.status === 401 && asksForToken(response))) {
      return response.discard();
    }
    const fault = await faultOf(client, response);
    throw new Faulty(fault.cause === "image-not-found" ? { ...fault, cause: "registry-bad-answer" } : fault);
  });
}

async function attempt(
  client: RegistryClient,
  signal: AbortSignal,
  work: () => Promise<void>,
): Promise<Fault | undefined> {
  try {
    await work();
    return undefined;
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
