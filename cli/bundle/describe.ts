import { packageLabel } from "../../coordinator/compile/index.ts";
import { printable } from "../output/format.ts";
import { formatBytes } from "../output/meter.ts";
import { formatTable } from "../output/table.ts";
import { counted } from "../output/words.ts";
import { DOWNLOADS_FOLDER, type Entry, type Manifest, TOOLS_FOLDER } from "./format/manifest.ts";
import type { BundleHead } from "./format/read.ts";

export function bundleSummary({ file, manifest }: BundleHead): string {
  const parts = [
    counted(manifest.images.length, "image"),
    counted(under(manifest, DOWNLOADS_FOLDER).length, "download"),
    counted(manifest.packageSets.length, "package set"),
  ];
  const base = manifest.base ? ` It has only what is new since ${manifest.base.file}.` : "";
  const size = formatBytes(sizeOf(manifest.entries));
  return printable(`${file} (${size}) for ${manifest.architectures.join(" and ")}: ${parts.join(", ")}.${base}\n`);
}

export function describeBundle(head: BundleHead): string {
  const { id, signed, manifest } = head;
  const { plan, created, kkctl, version, base, images, packageSets } = manifest;
  const facts = [
    `Id:       ${id}`,
    `Plan:     ${plan}`,
    `Created:  ${created}, by kkctl ${kkctl}, in format version ${version}`,
    `Signed:   ${signed ? "yes; `kkctl bundle verify --key` checks by whom" : "no"}`,
    ...(base ? [`Base:     ${base.file}, created ${base.created}, with the id ${base.id}`] : []),
  ];
  const files = [
    ...under(manifest, DOWNLOADS_FOLDER),
    ...under(manifest, TOOLS_FOLDER).filter(({ executable }) => executable),
  ];
  const table = (header: string[], rows: string[][]): string[] => (rows.length > 0 ? [formatTable(header, rows)] : []);
  return [
    bundleSummary(head) + printable(`${facts.join("\n")}\n`),
    ...table(
      ["IMAGE", "ARCHITECTURES", "DIGEST"],
      images.map(({ source, architectures, digest }) => [source, architectures.join(), digest]),
    ),
    ...table(
      ["FILE", "SIZE"],
      files.map(({ path, size, inBase }) => [path, inBase ? "in the base" : formatBytes(size)]),
    ),
    ...table(
      ["DISTRIBUTION", "ARCHITECTURE", "SIZE", "PACKAGES"],
      packageSets.map(({ os, version, arch, folder, packages }) => [
        `${os} ${version}`,
        arch,
        formatBytes(sizeOf(under(manifest, `${folder}/`))),
        packages.map(packageLabel).join(),
      ]),
    ),
  ].join("\n");
}

export function bundleJson({ file, id, signed, manifest }: BundleHead): object {
  return { file, id, signed, size: sizeOf(manifest.entries), ...manifest };
}

export function under({ entries }: Manifest, folder: string): Entry[] {
  return entries.filter(({ path }) => path.startsWith(folder));
}

function sizeOf(entries: readonly Entry[]): number {
  return entries.reduce((sum, { size, inBase }) => sum + (inBase ? 0 : size), 0);
}
