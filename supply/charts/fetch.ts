import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { finished } from "node:stream/promises";
import { parse } from "yaml";
import * as z from "zod";
import { urlKey } from "../../compile/addons/planned.ts";
import type { PlannedAddon, PlannedChart } from "../../compile/core/addon.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { registryNetwork } from "../../compile/registry/network.ts";
import { pinOf } from "../../plan/pins.ts";
import { textOf } from "../../plan/schema/fields.ts";
import { objectsIn } from "../../shared/addons/objects.ts";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { DIGEST_PATTERN, digestOf } from "../../shared/blobs/digest.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import { download } from "../../shared/http/download.ts";
import { displayUrl, HttpFailure } from "../../shared/http/failure.ts";
import { basicLogin, HttpClient, type HttpResponse } from "../../shared/http/http-client.ts";
import type { ProxySettings } from "../../shared/http/proxy.ts";
import { withRetries } from "../../shared/http/retry.ts";
import { parseObject } from "../../shared/json.ts";
import { networkOptions, RegistryClient } from "../../shared/registry/client.ts";
import { authorityOf, routeOf } from "../../shared/registry/model.ts";
import { formatImageRef, type ImageRef, parseRegistryAddress, parseTag } from "../../shared/registry/reference.ts";
import { tarMember } from "../../shared/tar-member.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { below, mirroredUrl } from "../downloads/kubekey-mirror.ts";
import { routeTo } from "../downloads/source.ts";

const MOST_INDEX_BYTES = 128 * 1024 * 1024;
const MOST_FILE_BYTES = 32 * 1024 * 1024;
const CHART_LAYERS = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];
export const CHART_FILE = /^[^/]+\/Chart\.yaml$/;

const indexEntries = z.array(
  z.object({ version: z.string(), urls: z.array(z.string()).catch([]), digest: z.string().optional() }),
);
const ociManifest = z.object({ layers: z.array(z.object({ mediaType: z.string(), digest: z.string() })) });

export interface FetchContext {
  readonly plan: Plan;
  readonly store: BlobStore;
  readonly proxy: ProxySettings;
  readonly signal: AbortSignal;
}

export interface FetchedChart {
  readonly digest: string;
  /** The digest in the repository's index, if it differs from the chart's. */
  readonly listed?: string;
}

type Get = (url: URL, most: number, headers?: Readonly<Record<string, string>>) => Promise<Buffer>;

/** Puts a published chart in the store. A chart with a fixed version is fetched only once. */
export async function fetchChart(
  addon: PlannedAddon,
  chart: PlannedChart,
  context: FetchContext,
): Promise<FetchedChart> {
  const { store } = context;
  const memo = new DigestMemo(join(store.folder, "charts"));
  const listedKey = `listed ${chart.key}`;
  const known = chart.version === undefined ? undefined : await memo.get(chart.key);
  if (known && known === (chart.digest ?? known) && (await store.holds(known))) {
    return { digest: known, listed: await memo.get(listedKey) };
  }
  const fetched = await fromItsSource(addon, chart, context);
  // Neither a proxy's error page nor half an archive may be remembered.
  await finished(Readable.from(tarMember(store.read(fetched.digest), CHART_FILE)).resume()).catch((cause: unknown) => {
    const message = `what was served as ${chart.key} is not a whole chart: ${messageOf(cause)}`;
    const remedy = "Try again. If it stays so, check the repository and any proxy on the way to it.";
    throw new KkError({ code: fetched.listed ? "digest-mismatch" : "download-failed", message, remedy }, { cause });
  });
  await (fetched.listed ? memo.set(listedKey, fetched.listed) : memo.forget(listedKey));
  await memo.set(chart.key, fetched.digest);
  return fetched;
}

/** Puts a file in the store and gives its digest. */
export function fetchFile(url: URL, context: FetchContext): Promise<string> {
  return online(context, (get) => get(url, MOST_FILE_BYTES).then((bytes) => keep(bytes, context)));
}

/**
 * Puts a network plugin's manifest in the store. It is fetched only once, and only from `downloads` if the plan has
 * that.
 */
export async function fetchPluginManifest(url: URL, context: FetchContext): Promise<string> {
  const { store, plan } = context;
  const { baseURL, folder } = plan.spec.downloads;
  const key = urlKey(url);
  const source = baseURL ? below(baseURL, key) : url;
  const memo = new DigestMemo(join(store.folder, "manifests"));
  const known = await memo.get(displayUrl(source));
  if (known && known === (pinOf(plan, key) ?? known) && (await store.holds(known))) return known;
  if (!baseURL && folder !== undefined) {
    const message = `the downloads folder ${folder} lacks ${key}`;
    throw new KkError({ code: "input-unreadable", message, remedy: `Save ${url.href} there under that path.` });
  }
  const digest = await fetchFile(source, context);
  // A proxy's error page must not be remembered.
  if (objectsIn(await readFile(store.path(digest), "utf8"), "").length > 0) await memo.set(displayUrl(source), digest);
  return digest;
}

async function fromItsSource(
  { field }: PlannedAddon,
  chart: PlannedChart,
  context: FetchContext,
): Promise<FetchedChart> {
  const { baseURL, folder } = context.plan.spec.downloads;
  // The plan names no repository for a built-in add-on's chart, so `downloads` says where that comes from.
  const isBuiltIn = field[0] !== "addons";
  const copy = isBuiltIn ? mirroredUrl(context.plan.spec, chart.key) : undefined;
  if (copy) return { digest: await fetchFile(copy, context) };
  if (isBuiltIn && baseURL) return { digest: await fetchFile(below(baseURL, chart.key), context) };
  const { repository, name, version = "" } = chart;
  if (repository && !(isBuiltIn && folder !== undefined)) {
    if ("url" in repository) return fromRepository(repository.url, chart, context);
    const { registry } = repository;
    const path = [registry.path, name].filter(Boolean).join("/");
    return { digest: (await fromRegistry({ registry, repository: path, tag: tagOf(version) }, context)).layer };
  }
  throw new KkError({
    code: "input-unreadable",
    message: repository ? `the downloads folder ${folder} lacks ${chart.key}` : `${chart.path} was not provided`,
    remedy: repository ? "Save the chart there under that path, with `helm pull`." : "Send the plan with kkctl.",
  });
}

function fromRepository(repository: URL, chart: PlannedChart, context: FetchContext): Promise<FetchedChart> {
  const base = new URL(repository);
  base.pathname = base.pathname.replace(/\/*$/, "/");
  const { username, password } = chart;
  const loginFor = ({ origin }: URL): Record<string, string> =>
    username && password && origin === base.origin
      ? { authorization: basicLogin(textOf(username), textOf(password)) }
      : {};
  return online(context, async (get) => {
    const index = new URL(`index.yaml${base.search}`, base);
    const entry = entryIn((await get(index, MOST_INDEX_BYTES, loginFor(index))).toString(), chart, index);
    const listed = `sha256:${entry.digest?.toLowerCase().replace(/^sha256:/, "")}`;
    const judged = (digest: string, manifest?: string): FetchedChart =>
      DIGEST_PATTERN.test(listed) && ![digest, manifest].includes(listed) ? { digest, listed } : { digest };
    const url = entry.urls[0] ? URL.parse(entry.urls[0], base.href) : null;
    if (url?.protocol === "oci:") {
      const { layer, manifest } = await fromRegistry(referenceIn(url, entry.version), context);
      return judged(layer, manifest);
    }
    if (url && /^https?:$/.test(url.protocol)) {
      return judged(await keep(await get(url, MOST_FILE_BYTES, loginFor(url)), context));
    }
    const where = url ? `a URL of the scheme ${url.protocol.slice(0, -1)}` : "no URL";
    throw new KkError({
      code: "download-failed",
      message: `${displayUrl(index)} gives ${where} for ${chart.name} ${entry.version}, and kkctl reads http, https and oci`,
      remedy: "Save the chart with `helm pull`, and give that file as chart.path.",
    });
  });
}

/** As in Helm, a URL with no tag or digest means the chart's version. */
function referenceIn({ host, pathname }: URL, version: string): ImageRef {
  const [, path = "", tag = version, digest] = /^([^:@]*)(?::([^@]+))?(?:@(.+))?$/.exec(pathname) ?? [];
  const { path: repository, ...registry } = parseRegistryAddress(host + path);
  return { registry, repository, tag: parseTag(tagOf(tag)), digest };
}

/** A tag cannot have a plus sign. */
function tagOf(version: string): string {
  return version.replace("+", "_");
}

function entryIn(text: string, { name, version }: PlannedChart, index: URL): z.output<typeof indexEntries>[number] {
  const entries = indexEntries.safeParse(entriesOf(sectionOf(text, name), name) ?? entriesOf(text, name)).data ?? [];
  const bare = (written: string): string => written.replace(/^v/, "");
  const releases = entries
    .filter((entry) => !/^[^+]*-/.test(entry.version))
    .sort((a, b) => bare(b.version).localeCompare(bare(a.version), "en", { numeric: true }));
  const entry = version === undefined ? releases[0] : entries.find((found) => bare(found.version) === bare(version));
  if (entry) return entry;
  const newest = releases[0] ? `; its newest release is ${releases[0].version}` : "";
  throw new KkError({
    code: "download-failed",
    message: `${displayUrl(index)} lists no chart ${name}${entries.length > 0 && version ? ` ${version}` : ""}${newest}`,
    remedy: "Check the chart's repository, name and version.",
  });
}

/** One chart's part of an index as Helm writes it. To parse all of a large one takes many seconds and a gigabyte. */
function sectionOf(index: string, name: string): string {
  const heading = `\n  ${name}:\n`;
  const start = index.indexOf(heading, index.search(/^entries:$/m));
  if (start < 0) return "";
  const rest = index.slice(start + heading.length);
  const end = rest.search(/^( {2})?[^\s#-]/m);
  return `entries:${heading}${end < 0 ? rest : rest.slice(0, end)}`;
}

function entriesOf(index: string, name: string): unknown {
  try {
    return parse(index, { schema: "failsafe", uniqueKeys: false, logLevel: "error" })?.entries?.[name];
  } catch {
    return undefined;
  }
}

/** Gives the digests of the chart's archive and of its manifest. Mirrors come first, as for an image. */
async function fromRegistry(ref: ImageRef, context: FetchContext): Promise<{ layer: string; manifest: string }> {
  const { plan, store, proxy, signal } = context;
  const { repository } = ref;
  const model = { ...plan.registryModel(), offline: false };
  // Charts name Docker Hub by the host that serves it, and plans mostly as its images do.
  const hub = { host: "docker.io" };
  const name = formatHostPort(ref.registry);
  const registry = name === authorityOf(hub) && !model.hosts.has(name) && !model.mirrors.has(name) ? hub : ref.registry;
  const options = { ...networkOptions(registryNetwork({ plan })), proxy, readOnly: true };
  const reasons: string[] = [];
  for (const { endpoint } of routeOf(model, registry)) {
    const client = new RegistryClient(endpoint, options);
    const get = (path: string, headers: Readonly<Record<string, string>>): Promise<HttpResponse> =>
      client.request(repository, { path, headers, signal });
    try {
      const accept = "application/vnd.oci.image.manifest.v1+json";
      const bytes = await bytesOf(() => get(`manifests/${ref.digest ?? ref.tag}`, { accept }), MOST_FILE_BYTES, signal);
      const manifest = digestOf(bytes);
      if (ref.digest && ref.digest !== manifest) {
        throw new HttpFailure(`the content of ${formatImageRef(ref)} has another digest`, { transient: false });
      }
      const layers = ociManifest.safeParse(parseObject(bytes.toString())).data?.layers;
      const layer = layers?.find(({ mediaType }) => CHART_LAYERS.includes(mediaType))?.digest;
      if (!layer) throw new HttpFailure(`${repository}:${ref.tag} is not a Helm chart`, { transient: false });
      await download(store, layer, (headers) => get(`blobs/${layer}`, headers), { signal });
      return { layer, manifest };
    } catch (caught) {
      if (!(caught instanceof HttpFailure)) throw caught;
      reasons.push(caught.message);
    } finally {
      await client.http.close();
    }
  }
  const remedy = "Check the chart's name and version, and the registry's entry under `registries`.";
  throw new KkError({ code: "download-failed", message: reasons.join("; "), remedy });
}

async function online<Result>(
  { plan, proxy, signal }: FetchContext,
  work: (get: Get) => Promise<Result>,
): Promise<Result> {
  const http = new HttpClient({ route: (url) => routeTo(url, plan, proxy) });
  try {
    return await work((url, most, headers) => bytesOf(() => http.send(url, { headers, signal }), most, signal));
  } catch (cause) {
    if (!(cause instanceof HttpFailure)) throw cause;
    const remedy = "Check the URL, its login and the way to it, or use a local copy or a bundle.";
    throw new KkError({ code: "download-failed", message: cause.message, remedy }, { cause });
  } finally {
    await http.close();
  }
}

function bytesOf(send: () => Promise<HttpResponse>, most: number, signal: AbortSignal): Promise<Buffer> {
  const attempt = async (): Promise<Buffer> => {
    const response = await send();
    if (response.status !== 200) throw await response.failure();
    return response.bytes(most);
  };
  return withRetries(attempt, { signal });
}

/** Puts the bytes in the store and gives their digest. */
export async function keep(bytes: Uint8Array, { store }: Pick<FetchContext, "store">): Promise<string> {
  return (await store.add(once(bytes))).digest;
}

async function* once(bytes: Uint8Array): AsyncIterable<Uint8Array> {
  yield bytes;
}
