import { posix } from "node:path";
import { type Artifact, candidatesOf } from "../../../compile/core/artifact.ts";
import type { Plan } from "../../../compile/core/plan.ts";
import { planArtifacts } from "../../../compile/preview/fresh-host.ts";
import { permitted } from "../../../plan/pins.ts";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { KkError, problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { blobPath, layoutFiles } from "../../../shared/registry/manifests.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import type { Arch } from "../../../shared/values/arch.ts";
import { type Carried, lackingArches } from "../../images/planned.ts";
import type { Puller } from "../../images/pull.ts";
import { archesOf, blobsOf, manifestsOf } from "../../images/tree.ts";
import type { BundledImage, PackageSet } from "../format/manifest.ts";
import type { Gathering } from "./contents.ts";
import { gatherIso, gatherPackages } from "./packages.ts";
import { gatherTools } from "./tools.ts";

const UNOBTAINABLE = ["download-failed", "input-unreadable"];

/** Adds the plan's images to the bundle, as an OCI layout. */
export async function gatherImages(
  wanted: readonly Carried[],
  arches: readonly Arch[],
  puller: Puller,
  { session, contents }: Gathering,
): Promise<BundledImage[]> {
  const gather = async (image: Carried): Promise<BundledImage & { readonly whole: boolean }> => {
    const tree = await puller.pull(image, arches, contents.needs);
    const source = formatImageRef(image.source);
    contents.problems.push(...lackingArches(image, tree, arches));
    for (const blob of blobsOf(tree)) contents.add(blobPath(blob.digest), blob);
    // A lone manifest's configuration is what tells its architecture.
    for (const blob of [...manifestsOf(tree), ...tree.blobs.slice(0, 1)]) {
      contents.add(blobPath(blob.digest), blob, { always: true });
    }
    session.meter.note(`image ${source}`);
    const { mediaType, digest, size } = tree;
    return {
      source,
      mediaType,
      digest,
      size,
      architectures: archesOf(tree),
      whole: blobsOf(tree).every(contents.needs),
    };
  };
  const results = await Promise.all(wanted.map((image) => contents.attempt(() => gather(image))));
  const gathered = results.filter((image) => image !== undefined);
  // Other tools read the layout, so it names only what they can find in it.
  const named = gathered.filter(({ whole }) => whole).map((image) => ({ ...image, name: image.source }));
  for (const [path, bytes] of layoutFiles(named)) {
    contents.add(
      path,
      { name: path, digest: digestOf(bytes), size: bytes.length, open: () => [bytes] },
      { always: true },
    );
  }
  return gathered.map(({ whole: _, ...image }) => image);
}

/** Adds the binaries, the OS packages and kkctl itself to the bundle. */
export async function gatherSoftware(arches: readonly Arch[], gathering: Gathering): Promise<PackageSet[]> {
  const { session, contents } = gathering;
  const { plan } = session;
  const artifacts = new Map(arches.flatMap((arch) => planArtifacts(plan, arch)).map((one) => [one.key, one]));
  const binaries = [...artifacts.values()].map((artifact) =>
    contents.attempt(() => gatherArtifact(artifact, gathering)),
  );
  const sets = plan.spec.bundle.distributions.flatMap((distribution) =>
    arches.map((arch) => contents.attempt(() => gatherPackages(distribution, arch, session, contents))),
  );
  const isos = plan.spec.packageISOs.filter(({ arch }) => arches.includes(arch));
  sets.push(...isos.map((iso) => contents.attempt(() => gatherIso(iso, session, contents))));
  if (isos.length === 0) contents.problems.push(...noDistributionWarning(plan));
  await Promise.all([...binaries, gatherTools(arches, gathering)]);
  return (await Promise.all(sets)).filter((set) => set !== undefined);
}

/** Adds the first of an artifact's candidates that can be downloaded, and warns if that is not the preferred one. */
async function gatherArtifact(wanted: Artifact, { session, contents, downloads }: Gathering): Promise<void> {
  let failure: KkError | undefined;
  const warn = (outcome: string): void => {
    const problems = failure?.problems ?? [];
    contents.problems.push(
      ...problems.map((found) => ({ ...found, message: `${outcome}: ${found.message}`, warning: true })),
    );
  };
  for (const artifact of permitted(session.plan, candidatesOf(wanted))) {
    try {
      contents.addDownload(artifact.key, await downloads.get(artifact));
      session.meter.note(`download ${artifact.key}`);
      return warn(`the bundle has ${artifact.key} as a second choice`);
    } catch (caught) {
      if (!(caught instanceof KkError && UNOBTAINABLE.includes(caught.code))) throw caught;
      failure ??= caught;
    }
  }
  if (!wanted.optional) throw failure;
  warn(`the bundle goes without ${posix.basename(wanted.key)}`);
}

function noDistributionWarning(plan: Plan): Problem[] {
  const { bundle, kubernetes, packages, containerd, runtime } = plan.spec;
  const needsPackages =
    kubernetes !== undefined || packages.length > 0 || containerd?.source === "package" || runtime === "docker";
  if (!needsPackages || bundle.distributions.length > 0 || bundle.nodeRepositories) return [];
  const message = "the bundle has no OS packages, as the plan names no distribution";
  const remedy = "Unless the nodes have them already, set bundle.distributions or bundle.nodeRepositories.";
  return [problem({ code: "bundle-incomplete", message, remedy, warning: true })];
}
