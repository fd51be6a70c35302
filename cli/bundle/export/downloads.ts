import { stat } from "node:fs/promises";
import { createArtifactSource } from "../../../coordinator/artifacts/index.ts";
import type { Artifact } from "../../../coordinator/compile/index.ts";
import type { Plan } from "../../../coordinator/plan/index.ts";
import { measure } from "../../../shared/blobs/digest.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import { HttpClient, type Route } from "../../../shared/http/http-client.ts";
import { proxyFor } from "../../../shared/http/proxy.ts";
import { withRetries } from "../../../shared/http/retry.ts";
import { parseRegistryAddress } from "../../../shared/registry/reference.ts";
import { artifactInFolder } from "../../artifacts/local-files.ts";
import type { LocalBlob } from "../../artifacts/upload.ts";
import { resolvePlanPath } from "../../plan/index.ts";
import type { Registries } from "../images/registries.ts";
import { memoised, type Session } from "../session.ts";

/** Gives a published file, from the downloads folder or through the cache. */
export type Downloader = (artifact: Artifact) => Promise<LocalBlob>;

const PROBE_ATTEMPTS = 3;

/** It touches no server until the first file is asked for. */
export function lazyDownloader(session: Session, registries: Registries): Downloader {
  let opened: Promise<Downloader> | undefined;
  return async (artifact) => {
    opened ??= openDownloader(session, registries);
    return (await opened)(artifact);
  };
}

/** A download server or folder that exists only inside is passed over, for the publishers themselves. */
async function openDownloader(session: Session, registries: Registries): Promise<Downloader> {
  const { store, meter, limit, signal, retries, stallMs } = session;
  const { baseURL, folder: written } = session.plan.spec.downloads;
  const route = await routeFor(session, registries);
  const folder = written === undefined ? undefined : await existing(resolvePlanPath(session.folder, written), session);
  const downloads = { folder, baseURL: baseURL && (await answers(baseURL, route, session)) ? baseURL : undefined };
  const plan: Plan = { ...session.plan, spec: { ...session.plan.spec, downloads } };

  const fetch = (artifact: Artifact): Promise<LocalBlob> =>
    meter.track(artifact.key, 0, async (onBytes) => {
      const source = createArtifactSource(store, { route, stallMs, transfer: () => ({ ...retries, onBytes }) });
      const blob = await source.resolve(artifact, plan, signal);
      const { size } = await stat(await source.fetch(artifact, blob, plan, signal));
      return { name: artifact.key, digest: blob.digest, size, open: () => store.read(blob.digest) };
    });
  const obtain = async (artifact: Artifact): Promise<LocalBlob> => {
    const local = folder === undefined ? undefined : await artifactInFolder(folder, artifact);
    if (!local) return fetch(artifact);
    if ((await measure(local.open())).digest === local.digest) return local;
    const message = `${local.name} does not match its checksum`;
    throw new KkError({ code: "digest-mismatch", message, remedy: "Download it again." });
  };
  const known = new Map<string, Promise<LocalBlob>>();
  return (artifact) => memoised(known, artifact.key, () => limit(() => obtain(artifact)));
}

async function routeFor({ plan, proxy }: Session, registries: Registries): Promise<(url: URL) => Route> {
  const { baseURL } = plan.spec.downloads;
  const server = baseURL && (await registries.routeTo(parseRegistryAddress(baseURL.origin), baseURL));
  return (url) => (server && url.origin === baseURL?.origin ? server : { proxy: proxyFor(url, proxy) });
}

async function existing(folder: string, { meter }: Session): Promise<string | undefined> {
  if (await stat(folder).catch(() => undefined)) return folder;
  meter.note(`passing over the downloads folder ${folder}, which is not on this machine`);
  return undefined;
}

async function answers(url: URL, route: (url: URL) => Route, { meter, signal, stallMs }: Session): Promise<boolean> {
  const http = new HttpClient({ route, stallMs });
  const probe = async (): Promise<void> => {
    const response = await http.send(url, { method: "HEAD", signal });
    // These come from a proxy that cannot reach it.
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
