import { access, mkdir, mkdtemp, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { packageLabel } from "../../../compile/host/packages.ts";
import { planPackages } from "../../../compile/preview/fresh-host.ts";
import { managerOf, type OsDistribution } from "../../../plan/schema/bundle.ts";
import type { PackageIso } from "../../../plan/schema/package-isos.ts";
import { diskError } from "../../../shared/blobs/blob-store.ts";
import type { Measured } from "../../../shared/blobs/digest.ts";
import { KkError, problem } from "../../../shared/errors.ts";
import { download } from "../../../shared/http/download.ts";
import { HttpFailure } from "../../../shared/http/failure.ts";
import { HttpClient } from "../../../shared/http/http-client.ts";
import { proxyFor } from "../../../shared/http/proxy.ts";
import type { Arch } from "../../../shared/values/arch.ts";
import { matchesOs } from "../../../shared/values/os-release.ts";
import { counted } from "../../../shared/words.ts";
import { gatherDebs } from "../../packages/apt.ts";
import { gatherRpms } from "../../packages/dnf.ts";
import { describeJob, type PackageJob } from "../../packages/job.ts";
import { openIso } from "../../packages/planned-isos.ts";
import { resolvePlanPath, whyUnreadable } from "../../plan-files/files.ts";
import { runsHere } from "../../plan-files/sources.ts";
import type { Session } from "../../session.ts";
import { isoFolder, type PackageSet } from "../format/manifest.ts";
import type { Contents } from "./contents.ts";

/** Adds a repository with the plan's packages for one OS to the bundle. It gives undefined if there are none. */
export async function gatherPackages(
  written: OsDistribution,
  arch: Arch,
  session: Session,
  contents: Contents,
): Promise<PackageSet | undefined> {
  const { plan, store, proxy, signal, stallMs } = session;
  const packages = planPackages(plan, written, arch).map(({ name, version }) => ({ name, version }));
  if (packages.length === 0) return undefined;
  const distribution = await withSources(written, session);
  const scratch = await scratchFolder(store.folder);
  const http = new HttpClient({ route: (url) => ({ proxy: proxyFor(url, proxy) }), stallMs });
  const variables = { http_proxy: proxy.http?.href, https_proxy: proxy.https?.href, no_proxy: proxy.noProxy.join(",") };
  const job: PackageJob = {
    ...{ distribution, arch, packages, scratch, signal },
    env: Object.fromEntries(Object.entries(variables).map(([name, value]) => [name, value ?? ""])),
    store: (content) => store.add(content),
    download: async (url, file) => {
      if (contents.needs(file) && (await store.missing([file.digest])).length > 0)
        await fetchFile(url, file, http, session);
    },
  };
  try {
    const files = await (managerOf(distribution) === "apt" ? gatherDebs(job) : gatherRpms(job));
    const { os, version } = distribution;
    const folder = `packages/${os}-${version}/${arch}`;
    for (const [path, file] of files) contents.add(`${folder}/${path}`, file);
    session.meter.note(`packages for ${describeJob(job)}: ${counted(files.size, "file")}`);
    return { os, version, arch, manager: managerOf(distribution), folder, packages };
  } finally {
    await http.close();
    await rm(scratch, { recursive: true, force: true });
  }
}

/** Adds the whole repository of one of the plan's ISOs to the bundle. */
export async function gatherIso(iso: PackageIso, session: Session, contents: Contents): Promise<PackageSet> {
  const { plan, meter } = session;
  const { os, version, arch } = iso;
  const { manager, files, packages, digest } = await openIso(iso, session);
  const folder = isoFolder(iso);
  for (const [path, file] of files) contents.add(`${folder}/${path}`, file);
  meter.note(`packages for ${os} ${version} on ${arch}, from an ISO: ${counted(files.size, "file")}`);

  const held = packages.map(packageLabel);
  const needed = planPackages(plan, { os, version, manager, repositories: [] }, arch).map(packageLabel);
  const lacking = needed.filter((label) => !held.includes(label));
  const { distributions, nodeRepositories } = plan.spec.bundle;
  if (lacking.length > 0 && !nodeRepositories && !distributions.some((listed) => matchesOs(iso, listed))) {
    const message = `the ISO for ${os} ${version} on ${arch} lacks ${lacking.join(", ")}`;
    const remedy = "Unless the nodes have them already, set bundle.distributions or bundle.nodeRepositories.";
    const source = plan.locate("packageISOs", plan.spec.packageISOs.indexOf(iso));
    contents.problems.push(problem({ code: "bundle-incomplete", message, remedy, source, warning: true }));
  }
  return { os, version, arch, manager, folder, packages, iso: digest };
}

async function fetchFile(url: URL, { digest, size }: Measured, http: HttpClient, session: Session): Promise<void> {
  const { store, limit, meter, retries, signal } = session;
  if (url.protocol === "file:") return void (await store.put(digest, [await readFile(fileURLToPath(url))]));
  const get = (headers: Readonly<Record<string, string>>): ReturnType<HttpClient["send"]> =>
    http.send(url, { headers, signal });
  try {
    await limit(() =>
      meter.track(url.pathname, size, (onBytes) => download(store, digest, get, { ...retries, size, onBytes })),
    );
  } catch (cause) {
    if (!(cause instanceof HttpFailure)) throw cause;
    const message = `cannot fetch a package from ${url.host}: ${cause.message}`;
    throw new KkError({ code: "download-failed", message, remedy: "Check the repository, and try again." }, { cause });
  }
}

async function scratchFolder(parent: string): Promise<string> {
  try {
    await mkdir(parent, { recursive: true, mode: 0o700 });
    return await mkdtemp(join(parent, "packages-"));
  } catch (caught) {
    throw diskError(parent, caught);
  }
}

/** Makes sure that the distribution has repositories, and that their keys can be read. */
async function withSources(distribution: OsDistribution, { plan, folder }: Session): Promise<OsDistribution> {
  const source = plan.locate("bundle", "distributions", plan.spec.bundle.distributions.indexOf(distribution));
  if (distribution.repositories.length === 0 && !runsHere(distribution)) {
    const message = `this machine does not run ${distribution.os} ${distribution.version}, so its repositories are not known`;
    throw new KkError({ code: "plan-invalid", message, remedy: "List them under `repositories`.", source });
  }
  const repositories = distribution.repositories.map(async (repository) => {
    if (repository.keyring === undefined) return repository;
    const keyring = resolvePlanPath(folder, repository.keyring);
    await access(keyring).catch((caught: unknown) => {
      const remedy = "Give the path of the key that signs the repository.";
      throw new KkError({ code: "input-unreadable", message: whyUnreadable(keyring, caught), remedy, source });
    });
    return { ...repository, keyring };
  });
  return { ...distribution, repositories: await Promise.all(repositories) };
}
