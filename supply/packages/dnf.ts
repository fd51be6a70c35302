import { createReadStream } from "node:fs";
import { mkdir, readdir, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { KkError } from "../../shared/errors.ts";
import { describeJob, type PackageJob, type RepositoryFiles, runTool } from "./job.ts";

const RPM_ARCHES = { amd64: "x86_64", arm64: "aarch64" } as const;

/** Has dnf fetch the packages with all that they need, and makes a repository of them. */
export async function gatherRpms(job: PackageJob): Promise<RepositoryFiles> {
  const { scratch, arch, packages } = job;
  const folder = join(scratch, "repository");
  await mkdir(folder);
  await runTool(job, [
    ...["dnf", "--assumeyes", `--forcearch=${RPM_ARCHES[arch]}`],
    ...[`--setopt=cachedir=${scratch}/cache`, `--setopt=logdir=${scratch}`, `--setopt=persistdir=${scratch}`],
    ...["--setopt=install_weak_deps=False", "--setopt=skip_if_unavailable=False", "--setopt=strict=True"],
    ...(await repositoryFlags(job)),
    ...["download", "--resolve", "--alldeps", `--destdir=${folder}`, `--arch=${RPM_ARCHES[arch]}`, "--arch=noarch"],
    ...packages.map(({ name, version }) => (version ? `${name}-${version}` : name)),
  ]);
  await checkSignatures(job, folder);
  // Older releases of yum and dnf read no newer compression.
  await runTool(job, ["createrepo_c", "--no-database", "--general-compress-type=gz", folder]);

  const files: RepositoryFiles = new Map();
  for (const entry of await readdir(folder, { recursive: true, withFileTypes: true })) {
    const path = join(entry.parentPath, entry.name);
    if (entry.isFile()) files.set(relative(folder, path), await job.store(createReadStream(path)));
  }
  return files;
}

async function repositoryFlags({ scratch, arch, distribution }: PackageJob): Promise<string[]> {
  // This machine's repositories use its own $releasever, which is not VERSION_ID on Amazon Linux, openEuler or Kylin.
  if (distribution.repositories.length === 0) return [];
  const sections = distribution.repositories
    .filter(({ architectures }) => architectures?.includes(arch) ?? true)
    .map(({ url }, index) => `[source-${index}]\nname=source-${index}\nbaseurl=${url.href}\n`);
  await writeFile(join(scratch, "sources.repo"), sections.join("\n"), { mode: 0o600 });
  return [`--releasever=${distribution.version}`, `--setopt=reposdir=${scratch}`];
}

/**
 * Checks the packages' signatures. dnf checks signatures only as it installs, and the nodes take a bundle's packages as
 * they are.
 */
async function checkSignatures(job: PackageJob, folder: string): Promise<void> {
  const { repositories } = job.distribution;
  if (repositories.some(({ trusted }) => trusted)) return;
  const keyrings = repositories.flatMap(({ keyring }) => keyring ?? []);
  const database = keyrings.length > 0 ? ["--dbpath", join(job.scratch, "keys")] : [];
  if (keyrings.length > 0) await runTool(job, ["rpmkeys", ...database, "--import", ...keyrings]);
  const rpms = (await readdir(folder)).map((name) => join(folder, name));
  const report = await runTool(job, ["rpmkeys", ...database, "--checksig", ...rpms]);
  const unsigned = report.split("\n").filter((line) => !line.endsWith("signatures OK"));
  if (unsigned.length === 0) return;
  throw new KkError({
    code: "package-unavailable",
    message: `packages for ${describeJob(job)} are not signed:\n${unsigned.join("\n").replaceAll(`${folder}/`, "")}`,
    remedy: "Give each repository its `keyring`, or `trusted: true` to take its packages with no signature.",
  });
}
