import { access, constants, stat } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { diskError } from "../../../shared/blobs/blob-store.ts";
import { hasFailure, KkError } from "../../../shared/errors.ts";
import { PRODUCT_VERSION } from "../../../shared/product.ts";
import { formatImageRef, storedName } from "../../../shared/registry/reference.ts";
import { formatVersion } from "../../../shared/values/version.ts";
import { type BundleSet, openBundles } from "../../../supply/bundle/bundle-set.ts";
import { destinationOf } from "../../../supply/bundle/destination.ts";
import { Contents } from "../../../supply/bundle/export/contents.ts";
import { Downloads } from "../../../supply/bundle/export/downloads.ts";
import { gatherImages, gatherSoftware } from "../../../supply/bundle/export/gather.ts";
import { resolveImages } from "../../../supply/bundle/export/images.ts";
import { fitToPlan } from "../../../supply/bundle/for-plan.ts";
import { FORMAT, FORMAT_VERSION, type Manifest } from "../../../supply/bundle/format/manifest.ts";
import { type BundleHead, readBase } from "../../../supply/bundle/format/read.ts";
import { readSigningKey } from "../../../supply/bundle/format/signature.ts";
import { writeBundle } from "../../../supply/bundle/format/write.ts";
import { mayBeArtifact } from "../../../supply/bundle/kubekey/artifact.ts";
import { archesFor, imagesToCarry } from "../../../supply/images/planned.ts";
import { Puller } from "../../../supply/images/pull.ts";
import { Registries } from "../../../supply/images/registries.ts";
import { archesOf } from "../../../supply/images/tree.ts";
import { type LoadedPlan, readPlan, withAnyNode } from "../../../supply/plan-files/read-plan.ts";
import { openSession, type TransferFlags } from "../../../supply/session.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { bundleJson, bundleSummary } from "./describe.ts";

export interface ExportFlags extends OutputOptions, TransferFlags {
  readonly out: string;
  readonly arch?: string[];
  readonly since?: string;
  readonly sign?: string;
  readonly imagesOnly?: boolean;
}

export async function exportBundle(path: string, flags: ExportFlags): Promise<void> {
  const written = await readPlan(path, { needs: ["addons"], hostless: true });
  const arches = archesFor(written.plan, flags.arch);
  const signingKey = flags.sign === undefined ? undefined : await readSigningKey(flags.sign);
  const { base, held, defaults, loaded } = await buildingOn(flags.since, withAnyNode(written));
  await requireWritable(flags);
  const session = await openSession(loaded, flags);
  const contents = new Contents(session, base?.manifest);
  const registries = new Registries(session);
  const gathering = { loaded, session, contents, downloads: new Downloads(session, registries) };
  const resolved = await resolveImages(gathering);
  if (!flags.imagesOnly) for (const [key, blob] of resolved.files ?? []) contents.addDownload(key, blob);
  const wanted = imagesToCarry(loaded.plan, resolved, session.meter.note).filter(({ source }) => {
    const tree = held?.get(storedName(source))?.tree;
    return !tree || arches.some((arch) => !archesOf(tree).includes(arch));
  });

  const [images, packageSets] = await Promise.all([
    gatherImages(wanted, arches, new Puller(session, registries), gathering),
    flags.imagesOnly ? [] : gatherSoftware(arches, gathering),
  ]).finally(() => registries.close());
  if (hasFailure(contents.problems)) {
    session.meter.note(`${flags.out} was not written. What has arrived is kept for the next run.`);
    throw new KkError(contents.problems);
  }

  const { kubernetes } = loaded.plan.spec;
  const listed = resolved.kubeadmImages?.map(formatImageRef);
  const manifest: Manifest = {
    ...{ format: FORMAT, version: FORMAT_VERSION, kkctl: PRODUCT_VERSION, created: new Date().toISOString() },
    plan: loaded.plan.name,
    architectures: arches,
    base: base && { id: base.id, file: basename(base.file), created: base.manifest.created },
    destination: destinationOf(loaded),
    kubeadmImages: kubernetes && listed && { [formatVersion(kubernetes.version)]: listed },
    defaults,
    images,
    packageSets,
    entries: contents.entries,
  };
  const total = manifest.entries.reduce((sum, { size, inBase }) => sum + (inBase ? 0 : size), 0);
  const discard = ({ digest }: { readonly digest: string }): Promise<void> => session.store.remove(digest);
  const id = await session.meter.track(`writing ${flags.out}`, total, (onBytes) =>
    writeBundle(flags.out, manifest, {
      open: contents.open,
      isChecked: contents.isChecked,
      discard,
      signingKey,
      onBytes,
    }),
  );
  const head = { file: flags.out, id, manifest, signed: signingKey !== undefined };
  report(flags, {
    text: `Wrote ${bundleSummary(head)}`,
    json: { bundle: bundleJson(head) },
    problems: contents.problems,
  });
}

interface Basis {
  readonly loaded: LoadedPlan;
  readonly base?: BundleHead;
  readonly defaults?: Manifest["defaults"];
  /** The images of a base that is a KubeKey artifact. Their digests are not the publishers', so they count by name. */
  readonly held?: BundleSet["images"];
}

/** Reads what --since names. A bundle that builds on a KubeKey artifact keeps to that artifact's versions. */
async function buildingOn(since: string | undefined, loaded: LoadedPlan): Promise<Basis> {
  if (since === undefined) return { loaded };
  if (!(await mayBeArtifact(since))) return { loaded, base: await readBase(since) };
  const fitted = fitToPlan(loaded, await openBundles([since], []));
  const { bundles, defaults, images } = fitted.bundles;
  return { loaded: { ...loaded, plan: fitted.plan }, base: bundles[0], defaults, held: images };
}

/** Checks --out before any download, so that a mistake there wastes none. */
async function requireWritable({ out, since }: ExportFlags): Promise<void> {
  const [existing, base] = await Promise.all([out, since ?? ""].map((path) => stat(path).catch(() => undefined)));
  if (existing && (!existing.isFile() || (existing.ino === base?.ino && existing.dev === base.dev))) {
    const message = `${out} is ${existing.isFile() ? "the bundle that --since names" : "not a regular file"}`;
    throw new KkError({ code: "usage", message, remedy: "Give --out the path of a new file." });
  }
  await access(dirname(out), constants.W_OK).catch((caught: unknown) => {
    throw diskError(out, caught);
  });
}
