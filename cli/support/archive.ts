import { open, rm } from "node:fs/promises";
import { posix } from "node:path";
import { pipeline } from "node:stream/promises";
import { createGzip } from "node:zlib";
import { pack } from "tar-stream";
import { diskError } from "../../shared/blobs/blob-store.ts";
import { KkError, systemCode } from "../../shared/errors.ts";

/** `path` may come from a node, and cannot lead out of `folder`. */
export type AddFile = (folder: string, path: string, text: string) => Promise<void>;

/** Writes a new .tar.gz that only its owner can read, as `fill` adds to it. If that fails, no file is left. */
export async function writeArchive<Result>(out: string, fill: (add: AddFile) => Promise<Result>): Promise<Result> {
  const file = await open(out, "wx", 0o600).catch((caught: unknown) => {
    if (systemCode(caught) !== "EEXIST") throw diskError(out, caught);
    throw new KkError({ code: "usage", message: `${out} exists`, remedy: "Remove it, or name another with --out." });
  });
  const archive = pack();
  const written = pipeline(archive, createGzip(), file.createWriteStream()).catch((caught: unknown) => {
    throw diskError(out, caught);
  });
  const add: AddFile = (folder, path, text) =>
    new Promise((resolve) => {
      const name = posix.join("kkctl-support", folder, posix.resolve("/", path));
      archive.entry({ name, mode: 0o600 }, text, () => resolve()).on("error", () => resolve()); // `written` has the cause
    });
  try {
    const [result] = await Promise.all([fill(add).finally(() => archive.finalize()), written]);
    return result;
  } catch (caught) {
    await rm(out, { force: true });
    throw caught;
  }
}
