import * as z from "zod";
import { DIGEST_PATTERN } from "../../../shared/blobs/digest.ts";
import { parseImageRef } from "../../../shared/registry/reference.ts";
import { ARCHES, type Arch } from "../../../shared/values/arch.ts";

export const FORMAT = "kkctl-bundle";
export const FORMAT_VERSION = 1;

/** The archive starts with these, in this order. The signature is optional. */
export const MANIFEST_PATH = "bundle.json";
export const CHECKSUM_PATH = "bundle.json.sha256";
export const SIGNATURE_PATH = "bundle.json.sig";

const path = z
  .string()
  .refine(staysInside, { error: ({ input }) => `the path ${JSON.stringify(input)} leaves its folder` });
const digest = z.string().regex(DIGEST_PATTERN);
const size = z.int().nonnegative();
const imageName = z.string().refine(isImageName, "it is not an image's name");
const arch = z.enum(ARCHES);

const entry = z.object({
  path,
  digest,
  size,
  /** The artifact key of a download whose path is not its key. */
  key: z.string().optional(),
  executable: z.boolean().optional(),
  /** Set if the entry is left out of this archive because the base bundle has the same content. */
  inBase: z.boolean().optional(),
});

const image = z.object({
  /** The image's name at its publisher. */
  source: imageName,
  mediaType: z.string(),
  digest,
  size,
  architectures: z.array(arch),
});

const packageSet = z.object({
  os: z.string(),
  version: z.string(),
  arch,
  manager: z.enum(["apt", "dnf"]),
  /** The folder of a repository that apt or dnf can read as it is. */
  folder: path,
  packages: z.array(z.object({ name: z.string(), version: z.string() })),
  /** The digest of the ISO that it was, if it was one. */
  iso: digest.optional(),
});

export const manifestSchema = z.object({
  format: z.literal(FORMAT),
  version: z.literal(FORMAT_VERSION),
  plan: z.string(),
  created: z.string(),
  kkctl: z.string(),
  architectures: z.array(arch),
  base: z.object({ id: digest, file: z.string(), created: z.string() }).optional(),
  /** The plan's `images.registry` and how names map to it, for a push that is given no plan. */
  destination: z
    .object({
      registry: z.string(),
      namespace: z.string().optional(),
      rewrite: z.record(z.string(), z.string()).optional(),
      plainHTTP: z.boolean().optional(),
      skipVerify: z.boolean().optional(),
      address: z.string().optional(),
      own: z
        .object({ anonymous: z.boolean(), nodes: z.array(z.object({ name: z.string(), address: z.string() })) })
        .optional(),
    })
    .optional(),
  /** What kubeadm itself listed, by Kubernetes version. */
  kubeadmImages: z.record(z.string(), z.array(imageName)).optional(),
  /** The versions of the KubeKey artifact that is its base, by the plan's field for each. */
  defaults: z.record(z.string(), z.string()).optional(),
  images: z.array(image),
  packageSets: z.array(packageSet),
  entries: z.array(entry),
});

export type Manifest = z.output<typeof manifestSchema>;
export type Entry = z.output<typeof entry>;
export type BundledImage = z.output<typeof image>;
export type PackageSet = z.output<typeof packageSet>;

/** The folder of binaries and charts, each under its artifact key. */
export const DOWNLOADS_FOLDER = "downloads/";
/** The folder of kkctl itself and the programs that it runs on. */
export const TOOLS_FOLDER = "kkctl/";

/** Whether a path is relative and cannot lead out of its folder. */
export function staysInside(path: string): boolean {
  return !/[\\\p{Cc}]/u.test(path) && path.split("/").every((part) => part !== "" && part !== "." && part !== "..");
}

/** The folder of the repository that an ISO had. */
export function isoFolder({ os, version, arch: processor }: Pick<PackageSet, "os" | "version" | "arch">): string {
  return `packages/${os}-${version}/${processor}-iso`;
}

export function runtimePath(processor: Arch): string {
  return `${TOOLS_FOLDER}${processor}/node`;
}

/** The manifest's entries in a folder. */
export function under({ entries }: Manifest, folder: string): Entry[] {
  return entries.filter(({ path }) => path.startsWith(folder));
}

function isImageName(name: string): boolean {
  try {
    return Boolean(parseImageRef(name));
  } catch {
    return false;
  }
}
