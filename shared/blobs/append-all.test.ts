import { randomBytes } from "node:crypto";
import { open, readFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, it } from "vitest";
import { tempDir } from "../../test/support/temp-dir.ts";
import { appendAll } from "./append-all.ts";

const options = { onChunk: () => {}, explain: (caught) => new Error(`disk: ${caught.code}`) };
const chunks = [10, 3_000_000, 0, 700_000, 700_000, 5].map((size) => randomBytes(size));

it("writes all that it read, in order, also when the content then fails", async () => {
  const path = join(tempDir(), "file");
  const file = await open(path, "a");
  async function* content() {
    yield* chunks;
    throw new Error("cut off");
  }
  await expect(appendAll(file, content(), options).finally(() => file.close())).rejects.toThrow("cut off");
  expect((await readFile(path)).equals(Buffer.concat(chunks))).toBe(true);
});

it("stops reading once the disk has failed, and explains that", async () => {
  const path = join(tempDir(), "file");
  await (await open(path, "w")).close();
  const file = await open(path, "r");
  function* endless() {
    for (;;) yield chunks[1];
  }
  await expect(appendAll(file, endless(), options).finally(() => file.close())).rejects.toThrow("disk: EBADF");
});
