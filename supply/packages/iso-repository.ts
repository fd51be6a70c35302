import { createReadStream } from "node:fs";
import { posix } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { gunzipSync } from "node:zlib";
import { packageLabel } from "../../compile/host/packages.ts";
import type { LocalBlob } from "../../shared/blobs/chunks.ts";
import { type Content, measure } from "../../shared/blobs/digest.ts";
import { lastOfEach } from "../../shared/collections.ts";
import { type Arch, archOf } from "../../shared/values/arch.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { COPY_AGAIN, type Extent, filesInIso } from "./iso9660.ts";
import type { WantedPackage } from "./job.ts";
import { readRpmHeader } from "./rpm-header.ts";

/** The package repository in an ISO. */
export interface IsoRepository {
  readonly manager: "apt" | "dnf";
  /** Its index and its packages, by path. They are read from the ISO in place. */
  readonly files: ReadonlyMap<string, LocalBlob>;
  /** Every name and version by which a plan may ask for one of its packages. */
  readonly packages: WantedPackage[];
}

interface Listed {
  readonly name: string;
  readonly arch: string;
  readonly versions: readonly string[];
  readonly provides: readonly string[];
}

type IsoFile = LocalBlob & { range(offset: number, size: number): Promise<Buffer> };
type Files = ReadonlyMap<string, IsoFile>;

const INDEX = /^([^/]+\/)?(Packages(\.gz)?|repodata\/repomd\.xml)$/;
/** A Release file is left out, as apt would check its dates and look for a signature. */
const USED = { apt: /^Packages(\.gz)?$|\.deb$/, dnf: /^repodata\/|\.rpm$/ };

/** Reads the repository in an ISO. It throws an InvalidValue whose message follows the ISO's name. */
export async function readIsoRepository(iso: string, arch: Arch): Promise<IsoRepository> {
  const all = await filesInIso(iso);
  const index = [...all.keys()].find((path) => INDEX.test(path));
  if (index === undefined) {
    const remedy = "Give one of KubeKey's OS ISOs, and not a distribution's installation disc.";
    throw new InvalidValue("has no Packages, Packages.gz or repodata/repomd.xml at its top", remedy);
  }
  const manager = index.endsWith(".xml") ? "dnf" : "apt";
  const root = index.replace(/(Packages(\.gz)?|repodata\/repomd\.xml)$/, "");
  const inRoot = [...all].filter(([path]) => path.startsWith(root) && USED[manager].test(path.slice(root.length)));
  const files = new Map<string, IsoFile>();
  for (const [path, extent] of inRoot) {
    if (posix.normalize(path) !== path || /^\.\.\/|^\/|[\\\p{Cc}]/u.test(path))
      throw new InvalidValue(`has a file with the name ${JSON.stringify(path)}`, "Make it again without that file.");
    const open = (part = extent): Content => contentOf(iso, part);
    const range = (offset: number, size: number): Promise<Buffer> =>
      buffer(Readable.from(open({ offset: extent.offset + offset, size: Math.min(size, extent.size - offset) })));
    files.set(path.slice(root.length), {
      name: `${path} in ${iso}`,
      ...(await measure(open())),
      open: () => open(),
      range,
    });
  }

  const listed = await (manager === "apt" ? debsIn(files) : rpmsIn(files));
  const processors = new Set(listed.flatMap((one) => archOf(one.arch) ?? []));
  if (processors.size > 0 && !processors.has(arch))
    throw new InvalidValue(
      `has packages for ${[...processors].join()}, and not for ${arch}`,
      `Give the ISO for ${arch}.`,
    );
  const packages = listed.flatMap(({ name, versions, provides }) => [
    ...[name, ...provides].map((provided) => ({ name: provided, version: "" })),
    ...versions.map((version) => ({ name, version })),
  ]);
  return { manager, files, packages: lastOfEach(packages, packageLabel) };
}

function contentOf(iso: string, { offset, size }: Extent): Content {
  return size > 0 ? createReadStream(iso, { start: offset, end: offset + size - 1 }) : [];
}

async function debsIn(files: Files): Promise<Listed[]> {
  const [plain, packed] = await Promise.all(
    ["Packages", "Packages.gz"].map((path) => files.get(path)?.range(0, Number.POSITIVE_INFINITY)),
  );
  let text: string;
  try {
    text = String(packed ? gunzipSync(packed) : plain);
  } catch {
    throw new InvalidValue("has a damaged Packages.gz", COPY_AGAIN);
  }
  return text.split(/\n{2,}/).flatMap((paragraph) => {
    const field = (name: string): string => new RegExp(`^${name}: *(.*)$`, "m").exec(paragraph)?.[1] ?? "";
    if (field("Package") === "") return [];
    const path = posix.normalize(field("Filename"));
    const digest = files.get(path)?.digest;
    if (!digest)
      throw new InvalidValue(
        `lacks ${path}, which its index lists`,
        "Make it again with `genisoimage -r`, from a folder that has all the packages.",
      );
    if (field("SHA256") && digest !== `sha256:${field("SHA256")}`)
      throw new InvalidValue(`has a ${path} that does not match its index`, COPY_AGAIN);
    const provides = field("Provides").match(/(?<=^|, )[^\s,]+/g) ?? [];
    return [{ name: field("Package"), arch: field("Architecture"), versions: [field("Version")], provides }];
  });
}

async function rpmsIn(files: Files): Promise<Listed[]> {
  const listed: Listed[] = [];
  for (const [path, { range }] of [...files].filter(([name]) => name.endsWith(".rpm"))) {
    const { name, arch, epoch, version, release, provides } = await readRpmHeader(range).catch((caught: unknown) => {
      throw caught instanceof RangeError ? new InvalidValue(`has a ${path} that is no package`, COPY_AGAIN) : caught;
    });
    const forms = [version, `${version}-${release}`];
    const versions = [...forms, ...(epoch > 0 ? forms.map((form) => `${epoch}:${form}`) : [])];
    // Libraries, files and the like make up most of these, and no plan names them.
    listed.push({ name, arch, versions, provides: provides.filter((provided) => !/[(/]|\.so\b/.test(provided)) });
  }
  return listed;
}
