import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { parse } from "yaml";
import { z } from "zod";
import { objectsIn } from "../../shared/addons/objects.ts";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { KkError } from "../../shared/errors.ts";
import { download } from "../../shared/http/download.ts";
import { displayUrl, HttpFailure } from "../../shared/http/failure.ts";
import { basicLogin, HttpClient, type HttpResponse } from "../../shared/http/http-client.ts";
import type { ProxySettings } from "../../shared/http/proxy.ts";
import { withRetries } from "../../shared/http/retry.ts";
import { networkOptions, RegistryClient } from "../../shared/registry/client.ts";
import { routeOf } from "../../shared/registry/model.ts";
import type { RegistryAddress } from "../../shared/registry/reference.ts";
import { routeTo } from "../artifacts/route.ts";
import { type PlannedAddon, type PlannedChart, urlKey } from "../compile/addons/planned.ts";
import { registryModel, registryNetwork } from "../compile/registry/index.ts";
import type { Plan } from "../plan/plan.ts";
import { textOf } from "../plan/schema/fields.ts";

const MOST_INDEX_BYTES = 128 * 1024 * 1024;
const MOST_FILE_BYTES = 32 * 1024 * 1024;
const CHART_LAYER = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

const indexEntries = z.array(
  z.object({ version: z.string(), urls: z.array(z.string()), digest: z.string().optional() }),
);
const ociManifest = z.object({ layers: z.array(z.object({ mediaType: z.string(), digest: z.string() })) });

export interface FetchContext {
  readonly plan: Plan;
  readonly store: BlobStore;
  readonly proxy: ProxySettings;
  readonly signal: AbortSignal;
}

/** Puts a published chart in the store and gives its digest. One with a version is fetched only once. */
export async function fetchChart(addon: PlannedAddon, chart: PlannedChart, context: FetchContext): Promise<string> {
  const { store } = context;
  const memo = new DigestMemo(join(store.folder, "charts"));
  const known = chart.version === undefined ? undefined : await memo.get(chart.key);
  if (known && (await store.missing([known])).length === 0) return known;
  const digest = await fromItsSource(addon, chart, context);
  await memo.set(chart.key, digest);
  return digest;
}

export function fetchFile(url: URL, context: FetchContext): Promise<string> {
  return online(context, (get) => get(url, MOST_FILE_BYTES).then((bytes) => keep(bytes, context)));
}

/** As with the plugin's chart, it is fetched only once, and only from `downloads` if the plan has that. */
export async function fetchPluginManifest(url: URL, context: FetchContext): Promise<string> {
  const { store, plan } = context;
  const { baseURL, folder } = plan.spec.downloads;
  const key = urlKey(url);
  const source = baseURL ? below(baseURL, key) : url;
  const memo = new DigestMemo(join(store.folder, "manifests"));
  const known = await memo.get(displayUrl(source));
  if (known && (await store.missing([known])).length === 0) return known;
  if (!baseURL && folder !== undefined) {
    const message = `the downloads folder ${folder} lacks ${key}`;
    throw new KkError({ code: "input-unreadable", message, remedy: `Save ${url.href} there under that path.` });
  }
  const digest = await fetchFile(source, context);
  // A proxy's error page must not be remembered.
  if (objectsIn(await readFile(store.path(digest), "utf8"), "").length > 0) await memo.set(displayUrl(source), digest);
  return digest;
}

function below(base: URL, key: string): URL {
  const url = new URL(base);
  url.pathname = `${url.pathname.replace(/\/+$/, "")}/${key}`;
  return url;
}

function fromItsSource({ isNetwork }: PlannedAddon, chart: PlannedChart, context: FetchContext): Promise<string> {
  const { baseURL, folder } = context.plan.spec.downloads;
  if (isNetwork && baseURL) return fetchFile(below(baseURL, chart.key), context);
  const { repository } = chart;
  if (repository && !(isNetwork && folder !== undefined)) {
    return "url" in repository
      ? fromRepository(repository.url, chart, context)
      : fromRegistry(repository.registry, chart, context);
  }
  throw new KkError({
    code: "input-unreadable",
    message: repository ? `the downloads folder ${folder} lacks ${chart.key}` : `${chart.path} was not provided`,
    remedy: repository ? "Save the chart there under that path, with `helm pull`." : "Send the plan with kkctl.",
  });
}

function fromRepository(repository: URL, chart: PlannedChart, context: FetchContext): Promise<string> {
  const base = new URL(repository);
  base.pathname = base.pathname.replace(/\/*$/, "/");
  const { username, password } = chart;
  const loginFor = ({ origin }: URL): Record<string, string> =>
    username && password && origin === base.origin
      ? { authorization: basicLogin(textOf(username), textOf(password)) }
      : {};
  return online(context, async (get) => {
    const index = new URL(`index.yaml${base.search}`, base);
    const { urls, digest } = entryIn((await get(index, MOST_INDEX_BYTES, loginFor(index))).toString(), chart, index);
    const url = new URL(urls[0] ?? "", base);
    const bytes = await get(url, MOST_FILE_BYTES, loginFor(url));
    if (!digest) return keep(bytes, context);
    return (await context.store.put(`sha256:${digest.replace(/^sha256:/, "")}`, once(bytes))).digest;
  });
}

function entryIn(text: string, { name, version }: PlannedChart, index: URL): z.output<typeof indexEntries>[number] {
  const entries = indexEntries.safeParse(entriesOf(text, name)).data ?? [];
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

function entriesOf(index: string, name: string): unknown {
  try {
    return parse(index, { schema: "failsafe", uniqueKeys: false, logLevel: "error" })?.entries?.[name];
  } catch {
    return undefined;
  }
}

/** Mirrors come first, as for an image. */
async function fromRegistry(registry: RegistryAddress, chart: PlannedChart, context: FetchContext): Promise<string> {
  const { plan, store, proxy, signal } = context;
  const repository = [registry.path, chart.name].filter(Boolean).join("/");
  const options = { ...networkOptions(registryNetwork({ plan })), proxy, readOnly: true };
  const reasons: string[] = [];
  for (const { endpoint } of routeOf({ ...registryModel(plan), offline: false }, registry)) {
    const client = new RegistryClient(endpoint, options);
    const get = (path: string, headers: Readonly<Record<string, string>>): Promise<HttpResponse> =>
      client.request(repository, { path, headers, signal });
    try {
      // A tag cannot have a plus sign.
      const path = `manifests/${chart.version?.replace("+", "_")}`;
      const accept = "application/vnd.oci.image.manifest.v1+json";
      const manifest = await bytesOf(() => get(path, { accept }), MOST_FILE_BYTES, signal);
      const layers = ociManifest.safeParse(parse(manifest.toString(), { logLevel: "silent" })).data?.layers;
      const digest = layers?.find(({ mediaType }) => mediaType === CHART_LAYER)?.digest;
      if (!digest) throw new HttpFailure(`${repository}:${chart.version} is not a Helm chart`, { transient: false });
      await download(store, digest, (headers) => get(`blobs/${digest}`, headers), { signal });
      return digest;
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

type Get = (url: URL, most: number, headers?: Readonly<Record<string, string>>) => Promise<Buffer>;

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

export async function keep(bytes: Uint8Array, { store }: Pick<FetchContext, "store">): Promise<string> {
  return (await store.add(once(bytes))).digest;
}

async function* once(bytes: Uint8Array): AsyncIterable<Uint8Array> {
  yield bytes;
}
