import { expect, it } from "vitest";
import { ENCRYPTION_CONFIG, KEY_NAME } from "../../../shared/encryption.ts";
import { folderHost } from "../../../test/support/folder-host.ts";
import { activeKeyRing, newKey, readKeyRing, updateKeyRing } from "./key-file.ts";

const [A, B] = ["key-20260101000000-0000000a", "key-20260201000000-0000000b"];
const KEYS = { [A]: Buffer.alloc(32, "a").toString("base64"), [B]: Buffer.alloc(32, "b").toString("base64") };

async function written(ring = { keys: KEYS, writeKey: A }) {
  const host = folderHost();
  await updateKeyRing(host, ring);
  return host;
}

it("keeps every key that the file had, and shows it to root alone", async () => {
  const host = await written({ keys: { [A]: KEYS[A] }, writeKey: A });
  await updateKeyRing(host, { keys: { [B]: KEYS[B] }, writeKey: B });
  expect(await readKeyRing(host)).toEqual({ keys: KEYS, writeKey: B });
  expect((await host.stat(ENCRYPTION_CONFIG)).mode).toBe(0o600);
});

it("does not touch a file that has the keys, which would cost a restart", async () => {
  const host = await written();
  const before = await host.stat(ENCRYPTION_CONFIG);
  await updateKeyRing(host, { keys: { [B]: KEYS[B] }, writeKey: A });
  expect(await host.stat(ENCRYPTION_CONFIG)).toEqual(before);
});

it("refuses another key under a name that it has", async () => {
  await expect(updateKeyRing(await written(), { keys: { [A]: KEYS[B] } })).rejects.toThrow("different keys");
});

it.each([
  ["Windows line ends", (text) => text.replaceAll("\n", "\r\n")],
  ["a byte order mark", (text) => `\ufeff${text}`],
  ["a comment, and no last line end", (text) => `# from the safe\n${text.trimEnd()}`],
])("reads a copy that came back with %s", async (_, change) => {
  const text = change(await (await written()).readText(ENCRYPTION_CONFIG));
  expect(await readKeyRing(folderHost({ [ENCRYPTION_CONFIG]: text }))).toEqual({ keys: KEYS, writeKey: A });
});

it.each([
  ["is empty", () => ""],
  ["is cut short", (text) => text.slice(0, text.indexOf(KEYS[B]) + 20)],
  ["has a short key", (text) => text.replace(KEYS[B], KEYS[B].slice(8))],
  ["has another provider", (text) => text.replace("identity: {}", "kms: {name: vault}")],
  ["has another resource", (text) => text.replace("- secrets", "- configmaps")],
  ["is not YAML", (text) => text.replace("secret: ", "secret: *")],
])("leaves alone a file that %s, and quotes none of it", async (_, change) => {
  const text = change(await (await written()).readText(ENCRYPTION_CONFIG));
  const host = folderHost({ [ENCRYPTION_CONFIG]: text });
  await expect(updateKeyRing(host, { keys: KEYS })).rejects.toMatchObject({
    message: `${ENCRYPTION_CONFIG} is damaged, or has settings that kkctl did not write`,
  });
  expect(await host.readText(ENCRYPTION_CONFIG)).toBe(text);
});

it("does not write with the key of a file that an earlier cluster left", async () => {
  expect(await activeKeyRing(await written())).toEqual({ keys: KEYS });
});

it("names a new key after the others, though the clock is behind", () => {
  const [name] = Object.keys(newKey([A, B], new Date("2020-01-01")));
  expect([KEY_NAME.test(name), name > B]).toEqual([true, true]);
});
