import { rename } from "node:fs/promises";
import { systemCode, toKkError } from "../../shared/errors.ts";
import { writePrivateFile } from "../../shared/private-file.ts";
import { formatKeys, type Keys, readKeys } from "../config/keys.ts";
import { EmbeddedFolder } from "./folder.ts";
import { stopEmbedded } from "./launch.ts";

/** Undefined if no embedded coordinator has run in this home, or if its keys are damaged, which a restore mends. */
export async function embeddedCa(home: string): Promise<string | undefined> {
  const keys = await readKeys(new EmbeddedFolder(home).keys).catch((caught: unknown) => {
    if (toKkError(caught).code !== "credentials-invalid") throw caught;
  });
  return keys?.ca.certificatePem;
}

/** Stops the embedded coordinator and moves its state to the folder that it gives. The next one has these keys. */
export async function replaceEmbedded(home: string, keys: Keys | undefined): Promise<string> {
  const folder = new EmbeddedFolder(home);
  const aside = `${folder.path}.until-${new Date().toISOString().replace(/[-:.]/g, "")}`;
  await stopEmbedded(home);
  await rename(folder.path, aside).catch((caught: unknown) => {
    if (systemCode(caught) !== "ENOENT") throw caught;
  });
  if (keys) await writePrivateFile(folder.keys, formatKeys(keys));
  return aside;
}
