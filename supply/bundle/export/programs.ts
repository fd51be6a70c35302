import { createReadStream, existsSync } from "node:fs";
import { realpath } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import type { BlobStore } from "../../../shared/blobs/blob-store.ts";
import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import { type Measured, measure } from "../../../shared/blobs/digest.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Arch } from "../../../shared/values/arch.ts";
import { processorOf } from "../../downloads/elf.ts";
import { isGzip, startOf } from "../../downloads/file-kind.ts";
import { membersOf } from "../format/archive.ts";

const RELEASE_LICENCE = /^([^/]+\/)?LICENSE$/;

export interface Program {
  readonly program: Measured;
  readonly licence?: Measured;
}

/** Where a program's licence is in a bundle or a release. */
export function licencePath(program: string): string {
  return `${program}.LICENSE`;
}

/** Takes the program from a file that is either the program or a release's .tar.gz, which also gives the licence. */
export async function programIn(found: LocalBlob, member: RegExp, arch: Arch, store: BlobStore): Promise<Program> {
  const start = await startOf(found.open());
  let processor = processorOf(start);
  if (processor === arch) return { program: found };
  let [program, licence]: (Measured | undefined)[] = [];
  for await (const { path, isFile, content } of isGzip(start) ? membersOf(found.open(), { gzipped: true }) : []) {
    if (isFile && !program && member.test(path)) {
      const stored = await store.add(content);
      processor = processorOf(await startOf(createReadStream(store.path(stored.digest))));
      if (processor === arch) program = stored;
    } else if (isFile && RELEASE_LICENCE.test(path)) licence = await store.add(content);
    else await measure(content);
    if (program && licence) break;
  }
  if (program) return { program, licence };
  const instead = processor ? `, but the one for ${processor}` : "";
  const message = `${found.name} is not, and does not hold, the Linux program for ${arch}${instead}`;
  throw new KkError({ code: "input-unreadable", message, remedy: "Replace it with the release for that processor." });
}

/** Finds the licence of an installed Node.js, whether it came from kkctl, an official release or a system package. */
export async function nodeLicenceNear(node: string): Promise<string | undefined> {
  const path = await realpath(node);
  const prefixed =
    basename(dirname(path)) === "bin" ? ["share/doc/nodejs/LICENSE", "LICENSE", "share/doc/nodejs/copyright"] : [];
  return [licencePath(path), ...prefixed.map((file) => join(path, "../..", file))].find(existsSync);
}
