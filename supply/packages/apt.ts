import { copyFile, mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { PackageRepository } from "../../plan/schema/bundle.ts";
import { DIGEST_PATTERN } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import { readRegularFile } from "../../shared/input-file.ts";
import { describeJob, type PackageJob, type RepositoryFiles, runTool } from "./job.ts";

/** Has apt resolve the packages for a system with nothing installed, and makes a flat repository of the result. */
export async function gatherDebs(job: PackageJob): Promise<RepositoryFiles> {
  const env = { APT_CONFIG: await privateConfiguration(job) };
  await runTool(job, ["apt-get", "update", "--quiet", "--error-on=any"], env);
  const names = job.packages.map(({ name, version }) => (version ? `${name}=${version}` : name));
  // A newer C library drags some essential packages along, though nothing declares that it depends on them.
  const wanted = [...names, "?essential"];
  const listing = await runTool(job, ["apt-get", "install", "--yes", "--quiet", "--print-uris", "--", ...wanted], env);
  const debs = [...listing.matchAll(/^'(.+)' (([^_\s]+)_([^_\s]+)_\S+) (\d+) (\S*)$/gm)].map(
    ([, url = "", file = "", name = "", version = "", size, hash = ""]) => ({
      url,
      // A colon in a file's name does not survive every disk.
      file: file.replaceAll("%3a", "."),
      selector: `${name}=${decodeURIComponent(version)}`,
      size: Number(size),
      digest: hash.toLowerCase(),
    }),
  );
  const records = await runTool(job, ["apt-cache", "show", "--", ...debs.map(({ selector }) => selector)], env);
  const paragraphs = records.split(/\n{2,}/);

  const files: RepositoryFiles = new Map();
  const index: string[] = [];
  for (const { file, digest, size } of debs) {
    const paragraph = paragraphs.find((text) => text.includes(`\nSHA256: ${digest.slice("sha256:".length)}`));
    if (!DIGEST_PATTERN.test(digest) || !paragraph) {
      const message = `the repository of ${file} for ${describeJob(job)} publishes no SHA-256`;
      throw new KkError({ code: "package-unavailable", message, remedy: "Use a repository that does." });
    }
    index.push(`${paragraph.trim().replace(/^Filename: .*$/m, `Filename: ./${file}`)}\n`);
    files.set(file, { digest, size });
  }
  const results = await Promise.allSettled(debs.map((deb) => job.download(new URL(deb.url), deb)));
  for (const result of results) if (result.status === "rejected") throw result.reason;
  return files.set("Packages", await job.store([Buffer.from(index.join("\n"))]));
}

async function privateConfiguration(job: PackageJob): Promise<string> {
  const { scratch, arch, distribution } = job;
  const at = (name: string): string => join(scratch, name);
  for (const folder of ["empty", "lists/partial", "cache/archives/partial"])
    await mkdir(at(folder), { recursive: true });
  await writeFile(at("status"), "");
  const served = distribution.repositories.filter(({ architectures }) => architectures?.includes(arch) ?? true);
  const lines = await Promise.all(served.map((repository, index) => sourceLines(repository, at(`key-${index}`))));
  await writeFile(at("sources.list"), lines.flat().join(""), { mode: 0o600 });
  const ownSources = { "Dir::Etc::SourceList": at("sources.list"), "Dir::Etc::SourceParts": at("empty") };
  const settings = {
    ...(distribution.repositories.length > 0 ? ownSources : {}),
    // The machine's hooks and pins are not the nodes'.
    "Dir::Etc::Main": at("none"),
    "Dir::Etc::Parts": at("empty"),
    "Dir::Etc::Preferences": at("none"),
    "Dir::Etc::PreferencesParts": at("empty"),
    "Dir::State": scratch,
    "Dir::State::status": at("status"),
    "Dir::Cache": at("cache"),
    "APT::Architecture": arch,
    "APT::Architectures::": arch,
    "APT::Install-Recommends": "false",
    "APT::Cmd::Pattern-Only": "true",
    // apt's own user could not enter the scratch folder.
    "APT::Sandbox::User": "root",
    "Acquire::ForceHash": "SHA256",
    "Acquire::Languages": "none",
    "Acquire::Retries": "5",
    "Debug::NoLocking": "true",
  };
  await writeFile(
    at("apt.conf"),
    Object.entries(settings).map(([key, value]) => `${key} "${value}";\n`),
  );
  return at("apt.conf");
}

async function sourceLines(
  { url, suites, components, keyring, trusted }: PackageRepository,
  keyCopy: string,
): Promise<string[]> {
  const options = trusted ? ["trusted=yes"] : [];
  if (keyring !== undefined) {
    // apt tells an armoured key from a binary one by the file's name.
    const copy = `${keyCopy}.${(await readRegularFile(keyring)).includes("-----BEGIN PGP") ? "asc" : "gpg"}`;
    await copyFile(keyring, copy);
    options.push(`signed-by=${encodeURI(copy)}`);
  }
  const start = ["deb", ...(options.length > 0 ? [`[${options.join(" ")}]`] : []), url.href].join(" ");
  return suites.length === 0 ? [`${start} ./\n`] : suites.map((suite) => `${start} ${suite} ${components.join(" ")}\n`);
}
