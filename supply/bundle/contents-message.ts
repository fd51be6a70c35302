import { create } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import { packageLabel } from "../../compile/host/packages.ts";
import { nameImage, pushTarget } from "../../plan/model/image-names.ts";
import { type BundleContents, BundleContentsSchema } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import { storedName } from "../../shared/registry/reference.ts";
import type { Arch } from "../../shared/values/arch.ts";
import { blobMessage } from "../downloads/local-files.ts";
import { archesOf, contentFor } from "../images/tree.ts";
import type { BundleSet } from "./bundle-set.ts";
import { DOWNLOADS_FOLDER, under } from "./format/manifest.ts";

/** Lists, for the coordinator, what the bundles hold for nodes of these architectures. */
export function contentsOf(
  { bundles, images, defaults }: BundleSet,
  plan: Plan,
  arches: readonly Arch[],
): BundleContents {
  const manifests = bundles.map(({ manifest }) => manifest);
  const downloads = manifests
    .flatMap((manifest) => under(manifest, DOWNLOADS_FOLDER))
    .map((entry) => [entry.key ?? entry.path.slice(DOWNLOADS_FOLDER.length), blobMessage(entry)]);
  const naming = plan.spec.images;
  const imported = (pushTarget(naming) ? [] : [...images.values()]).flatMap(({ source, tree }) =>
    archesOf(tree)
      .filter((arch) => arches.includes(arch))
      .map((arch) => ({
        source: storedName(nameImage(source, naming)),
        arch,
        mediaType: tree.mediaType,
        blobs: contentFor(tree, arch).map(blobMessage),
      })),
  );
  const packageSets = manifests.flatMap((manifest) =>
    manifest.packageSets
      .filter(({ arch }) => arches.includes(arch))
      .map(({ os, version, arch, manager, folder, packages, iso }) => ({
        ...{ os, version, arch, manager, iso, packages: packages.map(packageLabel) },
        files: under(manifest, `${folder}/`).map((entry) => ({
          path: entry.path.slice(folder.length + 1),
          blob: blobMessage(entry),
        })),
      })),
  );
  const lists = manifests.flatMap(({ kubeadmImages = {} }) => Object.entries(kubeadmImages));
  const kubeadmImages = Object.fromEntries(lists.map(([version, names]) => [version, { names }]));
  return create(BundleContentsSchema, {
    downloads: Object.fromEntries(downloads),
    images: imported,
    packageSets,
    kubeadmImages,
    defaults,
  });
}

export function digestsIn({ downloads, images, packageSets }: BundleContents): string[] {
  const blobs = [
    ...Object.values(downloads),
    ...images.flatMap((image) => image.blobs),
    ...packageSets.flatMap(({ files }) => files.flatMap(({ blob }) => blob ?? [])),
  ];
  return blobs.map(({ digest }) => digest);
}
