import { randomUUID } from "node:crypto";
import { mkdir, readFile, rename, rm, utimes, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { diskError } from "./blob-store.ts";
import { DIGEST_PATTERN, digestOf, hexOf } from "./digest.ts";

/** Remembers the digest that goes with a key, on disk. A lost or damaged entry is just not remembered. */
export class DigestMemo {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  async get(key: string): Promise<string | undefined> {
    const digest = await readFile(this.#path(key), "utf8").catch(() => "");
    if (!DIGEST_PATTERN.test(digest)) return undefined;
    await utimes(this.#path(key), new Date(), new Date()).catch(() => {}); // it is in use, so pruning spares it
    return digest;
  }

  async set(key: string, digest: string): Promise<void> {
    const temporary = join(this.#folder, `${randomUUID()}.new`);
    try {
      await mkdir(this.#folder, { recursive: true, mode: 0o700 });
      await writeFile(temporary, digest);
      await rename(temporary, this.#path(key));
    } catch (caught) {
      await rm(temporary, { force: true }).catch(() => {});
      throw diskError(this.#folder, caught);
    }
  }

  async forget(key: string): Promise<void> {
    await rm(this.#path(key), { force: true });
  }

  #path(key: string): string {
    return join(this.#folder, hexOf(digestOf(key)));
  }
}
