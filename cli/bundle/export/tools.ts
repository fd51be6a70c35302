import { createReadStream } from "node:fs";
import { readdir } from "node:fs/promises";
import { join, relative } from "node:path";
import { natsArtifact, natsServerOnPath } from "../../../coordinator/embedded/index.ts";
import { type Content, type Measured, measure } from "../../../shared/blobs/digest.ts";
import { DigestMemo } from "../../../shared/blobs/memo.ts";
import { KkError, toKkError } from "../../../shared/errors.ts";
import { kkctlHome } from "../../../shared/home.ts";
import { packageFile } from "../../../shared/package-file.ts";
import { type Arch, archOf } from "../../../shared/values/arch.ts";
import { localFile } from "../../artifacts/local-files.ts";
import type { LocalBlob } from "../../artifacts/upload.ts";
import { chooseRuntime, isProgramFor, runtimeArtifact } from "../../install/runtime.ts";
import { resolvePlanPath } from "../../plan/index.ts";
import { membersOf } from "../format/archive.ts";
import { runtimePath, TOOLS_FOLDER } from "../format/manifest.ts";
import type { Session } from "../session.ts";
import type { Gathering } from "./contents.ts";

const SHIPPED_FOLDERS = ["dist", "deploy"];

/** kkctl, its coordinator and its agent, with Node.js and nats-server for each architecture. */
export async function gatherTools(arches: readonly Arch[], gathering: Gathering): Promise<void> {
  const { contents, session } = gathering;
  const memo = new DigestMemo(join(session.store.folder, "digests"));
  const local = (path: string): Promise<LocalBlob> => localFile(path, memo);
  const executable = { executable: true };

  const shipped = async (): Promise<void> => {
    contents.add(`${TOOLS_FOLDER}kkctl`, await local(packageFile("deploy/bundled-kkctl.sh")), executable);
    for (const folder of SHIPPED_FOLDERS) {
      for (const entry of await readdir(packageFile(folder), { recursive: true, withFileTypes: true })) {
        const path = join(entry.parentPath, entry.name);
        if (entry.isFile()) contents.add(TOOLS_FOLDER + relative(packageFile("."), path), await local(path));
      }
    }
  };
  const runtime = async (arch: Arch): Promise<void> => {
    const { loaded, downloads } = gathering;
    const named = loaded.plan.spec.agent.runtime[arch];
    const own = chooseRuntime(loaded, { arch }) === "own" ? process.execPath : undefined;
    const path = named === undefined ? own : resolvePlanPath(loaded.folder, named);
    const found = await (path === undefined ? downloads.get(runtimeArtifact(arch)) : local(path));
    contents.add(runtimePath(arch), await programIn(found, /(^|\/)bin\/node$/, arch, session), executable);
  };
  const nats = async (arch: Arch): Promise<void> => {
    const found = await gathering.downloads.get(natsArtifact(arch)).catch(async (caught: unknown) => {
      const own =
        process.platform === "linux" && archOf(process.arch) === arch && (await natsServerOnPath(kkctlHome()));
      if (!own || !["download-failed", "input-unreadable"].includes(toKkError(caught).code)) throw caught;
      session.meter.note(`taking ${own}, as the release of nats-server cannot be had: ${toKkError(caught).message}`);
      return local(own);
    });
    contents.add(
      `${TOOLS_FOLDER}${arch}/nats-server`,
      await programIn(found, /(^|\/)nats-server$/, arch, session),
      executable,
    );
  };
  const jobs = [
    shipped,
    ...arches.flatMap((arch) => [(): Promise<void> => runtime(arch), (): Promise<void> => nats(arch)]),
  ];
  await Promise.all(jobs.map((job) => contents.attempt(job)));
}

/** The program itself, or the one that a release's .tar.gz holds. */
async function programIn(found: LocalBlob, member: RegExp, arch: Arch, { store }: Session): Promise<Measured> {
  const start = await startOf(found.open());
  if (isProgramFor(start, arch)) return found;
  if (start[0] === 0x1f && start[1] === 0x8b) {
    for await (const { path, isFile, content } of membersOf(found.open(), { gzipped: true })) {
      if (!isFile || !member.test(path)) {
        await measure(content);
        continue;
      }
      const program = await store.add(content);
      if (isProgramFor(await startOf(createReadStream(store.path(program.digest))), arch)) return program;
    }
  }
  const message = `${found.name} is not, and does not hold, the Linux program for ${arch}`;
  throw new KkError({ code: "input-unreadable", message, remedy: "Replace it with the release for that processor." });
}

async function startOf(content: Content): Promise<Buffer> {
  for await (const chunk of content) return Buffer.from(chunk);
  return Buffer.alloc(0);
}
