import { readdir } from "node:fs/promises";
import { join, relative } from "node:path";
import { pinOf } from "../../../plan/pins.ts";
import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import type { Measured } from "../../../shared/blobs/digest.ts";
import { DigestMemo } from "../../../shared/blobs/memo.ts";
import { toKkError } from "../../../shared/errors.ts";
import { kkctlHome, packageFile } from "../../../shared/product.ts";
import { type Arch, archOf } from "../../../shared/values/arch.ts";
import { localFile } from "../../downloads/local-files.ts";
import { natsArtifact, natsServerOnPath } from "../../downloads/nats-server.ts";
import { chooseRuntime, officialRuntime } from "../../downloads/node-runtime.ts";
import { resolvePlanPath } from "../../plan-files/files.ts";
import { runtimePath, TOOLS_FOLDER } from "../format/manifest.ts";
import type { Gathering } from "./contents.ts";
import { licencePath, nodeLicenceNear, programIn } from "./programs.ts";

const SHIPPED_FOLDERS = ["dist", "deploy"];

/** Files to take in place of the published ones: each is a program, or a release's .tar.gz. */
export type GivenPrograms = Partial<Record<"node" | "natsServer", Partial<Record<Arch, string>>>>;

/** Adds kkctl, its coordinator and its agent to the bundle, with Node.js and nats-server for each architecture. */
export async function gatherTools(
  arches: readonly Arch[],
  gathering: Gathering,
  given: GivenPrograms = {},
): Promise<void> {
  const { contents, session } = gathering;
  const memo = new DigestMemo(join(session.store.folder, "digests"));
  const local = (path: string): Promise<LocalBlob> => localFile(path, memo);
  const executable = { executable: true };
  const addProgram = (path: string, program: Measured, licence: Measured | undefined): void => {
    contents.add(path, program, executable);
    if (licence) contents.add(licencePath(path), licence);
  };

  const shipped = async (): Promise<void> => {
    contents.add(`${TOOLS_FOLDER}kkctl`, await local(packageFile("deploy/bundled-kkctl.sh")), executable);
    contents.add(`${TOOLS_FOLDER}LICENSE`, await local(packageFile("LICENSE")));
    for (const folder of SHIPPED_FOLDERS) {
      for (const entry of await readdir(packageFile(folder), { recursive: true, withFileTypes: true })) {
        const path = join(entry.parentPath, entry.name);
        if (entry.isFile()) contents.add(TOOLS_FOLDER + relative(packageFile("."), path), await local(path));
      }
    }
  };
  const findRuntime = async (arch: Arch): Promise<string | LocalBlob> => {
    const { loaded, downloads } = gathering;
    const named = loaded.plan.spec.agent.runtime[arch];
    if (named !== undefined) return resolvePlanPath(loaded.folder, named);
    const choice = await chooseRuntime(loaded, { arch });
    if (choice.kind === "own") return process.execPath;
    const { found, caveat } = await officialRuntime(loaded.plan, choice, arch, async (artifact) => {
      const archive = await downloads.get(artifact);
      // A pin is the archive's digest, so the site needs the archive to check it, and not only the unpacked program.
      if (pinOf(loaded.plan, artifact.key)) contents.addDownload(artifact.key, archive);
      return archive;
    });
    if (caveat) session.meter.note(`warning: ${caveat}`);
    return found ?? process.execPath;
  };
  const runtime = async (arch: Arch): Promise<void> => {
    const source = given.node?.[arch] ?? (await findRuntime(arch));
    const found = typeof source === "string" ? await local(source) : source;
    const { program, licence } = await programIn(found, /(^|\/)bin\/node$/, arch, session.store);
    const near = typeof source === "string" && (await nodeLicenceNear(source));
    addProgram(runtimePath(arch), program, licence ?? (near ? await local(near) : undefined));
  };
  const findNats = (arch: Arch): Promise<LocalBlob> =>
    gathering.downloads.get(natsArtifact(arch)).catch(async (caught: unknown) => {
      const own =
        process.platform === "linux" && archOf(process.arch) === arch && (await natsServerOnPath(kkctlHome()));
      const pinned = pinOf(session.plan, natsArtifact(arch).key) !== undefined;
      if (!own || pinned || !["download-failed", "input-unreadable"].includes(toKkError(caught).code)) throw caught;
      session.meter.note(`taking ${own}, as the release of nats-server cannot be had: ${toKkError(caught).message}`);
      return local(own);
    });
  const nats = async (arch: Arch): Promise<void> => {
    const path = given.natsServer?.[arch];
    const found = await (path === undefined ? findNats(arch) : local(path));
    const { program, licence } = await programIn(found, /(^|\/)nats-server$/, arch, session.store);
    // nats-server is under the same licence as kkctl.
    addProgram(`${TOOLS_FOLDER}${arch}/nats-server`, program, licence ?? (await local(packageFile("LICENSE"))));
  };
  const jobs = [
    shipped,
    ...arches.flatMap((arch) => [(): Promise<void> => runtime(arch), (): Promise<void> => nats(arch)]),
  ];
  await Promise.all(jobs.map((job) => contents.attempt(job)));
}
