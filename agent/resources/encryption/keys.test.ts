import { expect, it } from "vitest";
import { ENCRYPTION_CONFIG } from "../../../shared/encryption.ts";
import { folderHost } from "../../../test/support/folder-host.ts";
import { newKey, readKeyRing, updateKeyRing } from "./key-file.ts";
import { storeEncryptionKeys } from "./keys.ts";

it("keeps another cluster's keys out of the one that a host joins, and does not lose them", async () => {
  const ours = newKey([]);
  const [[name, secret]] = Object.entries(ours);
  const theirs = newKey([name]);
  const [host, warnings] = [folderHost(), []];
  await updateKeyRing(host, { keys: theirs, writeKey: Object.keys(theirs)[0] });
  const left = await host.readText(ENCRYPTION_CONFIG);

  const inputs = { [`encryption.key.${name}`]: secret, "encryption.write-key": name };
  const context = { host, inputs, warn: (warning) => warnings.push(warning) };
  for (const _ of ["join", "retry"]) await storeEncryptionKeys.run({ joining: true }, context);

  expect(await readKeyRing(host)).toEqual({ keys: ours, writeKey: name });
  const aside = `${ENCRYPTION_CONFIG}.${Object.keys(theirs)[0]}`;
  expect([await host.readText(aside), (await host.stat(aside)).mode]).toEqual([left, 0o600]);
  expect(warnings).toMatchObject([{ message: expect.stringContaining(aside) }]);
});
