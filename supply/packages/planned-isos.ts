import { existsSync } from "node:fs";
import { join } from "node:path";
import { create } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import { isFrom, packageLabel } from "../../compile/host/packages.ts";
import type { PackageIso } from "../../plan/schema/package-isos.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { allOrProblems, KkError, type ProblemInit, toKkError } from "../../shared/errors.ts";
import { type PackageSet, PackageSetSchema } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import { download } from "../../shared/http/download.ts";
import { displayUrl, HttpFailure } from "../../shared/http/failure.ts";
import { HttpClient } from "../../shared/http/http-client.ts";
import type { Arch } from "../../shared/values/arch.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { blobMessage, localFile } from "../downloads/local-files.ts";
import { routeTo } from "../downloads/source.ts";
import { fetchUnlisted } from "../downloads/unlisted.ts";
import { resolvePlanPath } from "../plan-files/files.ts";
import type { LoadedPlan } from "../plan-files/read-plan.ts";
import { openSession, type Session } from "../session.ts";
import { type IsoRepository, readIsoRepository } from "./iso-repository.ts";

/** One of the plan's ISOs, with its repository and the digest that it has. */
export interface OpenedIso extends IsoRepository, PackageIso {
  readonly digest: string;
}

interface Found {
  /** What the plan calls it. */
  readonly name: string;
  readonly path: string;
  readonly digest: string;
}

/** Reads those of the plan's ISOs that are on this machine. */
export function openLocalIsos(loaded: LoadedPlan): Promise<OpenedIso[]> {
  return openAll(
    loaded.plan.spec.packageISOs.filter((iso) => localIso(iso, loaded.folder)),
    loaded,
  );
}

/**
 * Gets the plan's other ISOs for these architectures. One that a bundle brings, or brought earlier, is passed over,
 * since its URL may be out of reach.
 */
export async function openOtherIsos(
  loaded: LoadedPlan,
  arches: readonly Arch[],
  brought: () => Promise<PackageSet[]>,
): Promise<OpenedIso[]> {
  const absent = loaded.plan.spec.packageISOs.filter(
    (iso) => arches.includes(iso.arch) && !localIso(iso, loaded.folder),
  );
  const sets = absent.length > 0 ? await brought() : [];
  return openAll(
    absent.filter((iso) => !sets.some((set) => !set.planned && isFrom(set, iso))),
    loaded,
  );
}

async function openAll(isos: readonly PackageIso[], loaded: LoadedPlan): Promise<OpenedIso[]> {
  if (isos.length === 0) return [];
  const session = await openSession(loaded, {});
  return allOrProblems(isos.map((iso) => openIso(iso, session)));
}

/** Lists what an ISO holds, for the coordinator. */
export function packageSetOf({ os, version, arch, manager, digest, packages, files }: OpenedIso): PackageSet {
  return create(PackageSetSchema, {
    ...{ os, version, arch, manager, iso: digest, planned: true },
    packages: packages.map(packageLabel),
    files: [...files].map(([path, blob]) => ({ path, blob: blobMessage(blob) })),
  });
}

/** The ISO's path on this machine, if the plan gives one and the file is there. */
function localIso({ path }: PackageIso, folder: string): string | undefined {
  const resolved = path === undefined ? undefined : resolvePlanPath(folder, path);
  return resolved !== undefined && existsSync(resolved) ? resolved : undefined;
}

/** Finds or downloads one of the plan's ISOs, checks it, and reads its repository. */
export async function openIso(iso: PackageIso, session: Session): Promise<OpenedIso> {
  const { plan, folder, store, meter } = session;
  const urls = new DigestMemo(join(store.folder, "isos"));
  const { url } = iso;
  const isDownload = url && !localIso(iso, folder);
  try {
    const found = await (isDownload
      ? downloaded(url, iso, urls, session)
      : onDisk(resolvePlanPath(folder, iso.path ?? "")));
    requireDigest(iso, found, plan);
    const repository = await readIsoRepository(found.path, iso.arch).catch((caught: unknown) => {
      if (!(caught instanceof InvalidValue)) throw caught;
      throw new KkError({
        code: "input-unreadable",
        message: `${found.name} ${caught.message}`,
        remedy: caught.remedy,
      });
    });
    // Only now, lest a proxy's error page be remembered.
    if (isDownload && (await urls.get(found.name)) !== found.digest) {
      await urls.set(found.name, found.digest);
      if (!iso.digest) meter.note(`warning: the plan has no digest for ${found.name}, which came with ${found.digest}`);
    }
    return { ...iso, ...repository, digest: found.digest };
  } catch (cause) {
    const source = plan.locate("packageISOs", plan.spec.packageISOs.indexOf(iso));
    throw new KkError(
      toKkError(cause).problems.map((found) => ({ ...found, source })),
      { cause },
    );
  }
}

async function onDisk(path: string): Promise<Found> {
  return { name: path, path, digest: (await localFile(path)).digest };
}

async function downloaded(url: URL, { digest: pin }: PackageIso, urls: DigestMemo, session: Session): Promise<Found> {
  const { plan, store, proxy, stallMs, meter, retries, signal } = session;
  const name = displayUrl(url);
  const known = await urls.get(name);
  if (known && known === (pin ?? known) && (await store.holds(known)))
    return { name, path: store.path(known), digest: known };
  const http = new HttpClient({ route: (to) => routeTo(to, plan, proxy), stallMs });
  try {
    const { digest } = await meter.track(`getting ${name}`, 0, (onBytes) =>
      pin
        ? download(store, pin, (headers) => http.send(url, { headers, signal }), { ...retries, onBytes })
        : fetchUnlisted(url, http, store, { ...retries, onBytes }),
    );
    return { name, path: store.path(digest), digest };
  } catch (cause) {
    if (!(cause instanceof HttpFailure)) throw cause;
    const remedy = "Check the URL and the way to it, or give the ISO's `path`, or a --bundle that holds it.";
    const failure: ProblemInit =
      cause.cause instanceof KkError
        ? mismatch(name, cause.message)
        : { code: "download-failed", message: `cannot download an ISO: ${cause.message}`, remedy };
    throw new KkError(failure, { cause });
  } finally {
    await http.close();
  }
}

function requireDigest({ digest: pin }: PackageIso, { name, digest }: Found, { spec }: Plan): void {
  if (pin && pin !== digest) throw new KkError(mismatch(name, `expected ${pin}, and found ${digest}`));
  if (pin || !spec.downloads.pinnedOnly) return;
  const remedy = `Check this against a source that you trust, and add it to the ISO's entry: \`digest: ${digest}\``;
  throw new KkError({ code: "download-unpinned", message: `${name} has no digest in the plan`, remedy });
}

function mismatch(name: string, found: string): ProblemInit {
  const remedy = "Check the digest against the publisher's checksum. If it is right, replace this copy.";
  return { code: "digest-mismatch", message: `${name} is not the ISO that the plan names: ${found}`, remedy };
}
