import { packageLabel } from "../../../compile/host/packages.ts";
import { KkError } from "../../../shared/errors.ts";
import { printable } from "../../../shared/terminal.ts";
import { counted } from "../../../shared/words.ts";
import { openBundle, setOf } from "../../../supply/bundle/bundle-set.ts";
import { DOWNLOADS_FOLDER, type Entry, TOOLS_FOLDER, under } from "../../../supply/bundle/format/manifest.ts";
import { type BundleHead, readBundleHead } from "../../../supply/bundle/format/read.ts";
import { damaged } from "../../../supply/bundle/format/refusals.ts";
import { trustedKeys } from "../../../supply/bundle/format/signature.ts";
import { isArtifact, mayBeArtifact } from "../../../supply/bundle/kubekey/artifact.ts";
import { formatBytes } from "../../../supply/progress.ts";
import { formatTable, type OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface VerifyFlags extends OutputOptions {
  readonly key?: string;
}

export async function inspectBundle(file: string, flags: OutputOptions): Promise<void> {
  const head = await ((await mayBeArtifact(file)) ? openBundle(file, []) : readBundleHead(file));
  report(flags, { text: describeBundle(head), json: { bundle: bundleJson(head) } });
}

export async function verify(file: string, flags: VerifyFlags): Promise<void> {
  const bundle = await openBundle(file, await trustedKeys(flags.key), true);
  await setOf([bundle]);
  const flaws = isArtifact(bundle) ? bundle.flaws : [];
  if (flaws.length > 0) throw new KkError(flaws.flatMap((flaw) => damaged(file, flaw).problems));
  const unchecked = bundle.signed ? "It has a signature, which --key would check." : "It is not signed.";
  const verdict = isArtifact(bundle)
    ? "It is whole, and its images have their digests. It has no signature, and no checksums of its binaries."
    : `Every entry has its digest. ${flags.key ? "The signature matches the key." : unchecked}`;
  const json = { bundle: bundleJson(bundle), signatureChecked: flags.key !== undefined };
  report(flags, { text: `${bundleSummary(bundle)}${verdict}\n`, json });
}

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

export function bundleJson(head: BundleHead): object {
  const { file, id, signed, manifest } = head;
  const foreign = isArtifact(head) && { format: "kubekey-artifact", plan: "" };
  return { file, id, signed, size: sizeOf(manifest.entries), ...manifest, ...foreign };
}

function describeBundle(head: BundleHead): string {
  const { id, signed, manifest } = head;
  const { plan, created, kkctl, version, base, images, packageSets } = manifest;
  const facts = [
    `Id:       ${id}`,
    ...(isArtifact(head)
      ? ["Format:   a KubeKey artifact"]
      : [`Plan:     ${plan}`, `Created:  ${created}, by kkctl ${kkctl}, in format version ${version}`]),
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
      packageSets.map(({ os, version, arch, folder, packages, iso }) => [
        `${os} ${version}`,
        arch,
        formatBytes(sizeOf(under(manifest, `${folder}/`))),
        iso ? `all those of the ISO ${iso}` : packages.map(packageLabel).join(),
      ]),
    ),
  ].join("\n");
}

function sizeOf(entries: readonly Entry[]): number {
  return entries.reduce((sum, { size, inBase }) => sum + (inBase ? 0 : size), 0);
}
