import { stat } from "node:fs/promises";
import type { Artifact } from "../../../compile/core/artifact.ts";
import type { Plan } from "../../../compile/core/plan.ts";
import { withSpec } from "../../../plan/edit.ts";
import { requirePinned } from "../../../plan/pins.ts";
import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import { measure } from "../../../shared/blobs/digest.ts";
import { memoised } from "../../../shared/collections.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import { HttpClient, type Route } from "../../../shared/http/http-client.ts";
import { proxyFor } from "../../../shared/http/proxy.ts";
import { withRetries } from "../../../shared/http/retry.ts";
import { parseRegistryAddress } from "../../../shared/registry/reference.ts";
import { artifactInFolder } from "../../downloads/local-files.ts";
import { createDownloadSource } from "../../downloads/source.ts";
import type { Registries } from "../../images/registries.ts";
import { resolvePlanPath } from "../../plan-files/files.ts";
import type { Session } from "../../session.ts";

interface Sources {
  readonly plan: Plan;
  route(url: URL): Route;
}

const PROBE_ATTEMPTS = 3;

/** Gets published files from the downloads folder or through the cache. It contacts no server before the first call. */
export class Downloads {
  readonly #session: Session;
  readonly #registries: Registries;
  readonly #files = new Map<string, Promise<LocalBlob>>();
  #sources: Promise<Sources> | undefined;

  constructor(session: Session, registries: Registries) {
    this.#session = session;
    this.#registries = registries;
  }

  /** The plan without any download server or folder that this machine cannot reach, so that the publishers are used. */
  async plan(): Promise<Plan> {
    return (await this.#find()).plan;
  }

  get(artifact: Artifact): Promise<LocalBlob> {
    return memoised(this.#files, artifact.key, async () => {
      const sources = await this.#find();
      return this.#session.limit(
        async () => (await fromFolder(artifact, sources)) ?? fromServer(artifact, sources, this.#session),
      );
    });
  }

  #find(): Promise<Sources> {
    this.#sources ??= findSources(this.#session, this.#registries);
    return this.#sources;
  }
}

async function fromFolder(artifact: Artifact, { plan }: Sources): Promise<LocalBlob | undefined> {
  const { folder } = plan.spec.downloads;
  const local = folder === undefined ? undefined : await artifactInFolder(folder, artifact, plan);
  if (local) requirePinned(plan, artifact.key, local.digest, `in ${folder}`);
  if (!local || (await measure(local.open())).digest === local.digest) return local;
  const message = `${local.name} does not match its checksum`;
  throw new KkError({ code: "digest-mismatch", message, remedy: "Download it again." });
}

function fromServer(artifact: Artifact, { plan, route }: Sources, session: Session): Promise<LocalBlob> {
  const { store, meter, signal, retries, stallMs } = session;
  return meter.track(artifact.key, 0, async (onBytes) => {
    const source = createDownloadSource(store, { route, stallMs, transfer: () => ({ ...retries, onBytes }) });
    const blob = await source.resolve(artifact, plan, signal);
    const { size } = await stat(await source.fetch(artifact, blob, plan, signal));
    return { name: artifact.key, digest: blob.digest, size, open: () => store.read(blob.digest) };
  });
}

async function findSources(session: Session, registries: Registries): Promise<Sources> {
  const { plan, proxy } = session;
  const { baseURL, folder } = plan.spec.downloads;
  const server = baseURL && (await registries.routeTo(parseRegistryAddress(baseURL.origin), baseURL));
  const route = (url: URL): Route =>
    server && url.origin === baseURL?.origin ? server : { proxy: proxyFor(url, proxy) };
  const downloads = {
    ...plan.spec.downloads,
    folder: folder === undefined ? undefined : await existing(resolvePlanPath(session.folder, folder), session),
    baseURL: baseURL && (await answers(baseURL, route, session)) ? baseURL : undefined,
  };
  return { route, plan: withSpec(plan, { ...plan.spec, downloads }) };
}

async function existing(folder: string, { meter }: Session): Promise<string | undefined> {
  if (await stat(folder).catch(() => undefined)) return folder;
  meter.note(`passing over the downloads folder ${folder}, which is not on this machine`);
  return undefined;
}

async function answers(url: URL, route: Sources["route"], { meter, signal, stallMs }: Session): Promise<boolean> {
  const http = new HttpClient({ route, stallMs });
  const probe = async (): Promise<void> => {
    const response = await http.send(url, { method: "HEAD", signal });
    // A proxy gives these statuses when it cannot reach the server.
    if ([502, 503, 504].includes(response.status)) throw await response.failure();
  };
  try {
    await withRetries(probe, { signal, attempts: PROBE_ATTEMPTS });
    return true;
  } catch (caught) {
    meter.note(`passing over the download server ${url.host}: ${messageOf(caught)}`);
    return false;
  } finally {
    await http.close();
  }
}
