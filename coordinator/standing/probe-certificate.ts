import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { KkError, messageOf } from "../../shared/errors.ts";
import { writePrivateFile } from "../../shared/private-file.ts";
import { issueCredentials } from "../../shared/tls/issue.ts";
import { parseKeys } from "../config/keys.ts";

const LIFETIME_MS = 3600_000;

/** An agent answers only a coordinator, so a tool that calls one needs a coordinator's certificate. */
export async function writeProbeCertificate(keysFile: string, out: string): Promise<void> {
  const text = await readFile(keysFile, "utf8").catch((caught: unknown) => {
    const remedy = "Name the coordinator's keys.json with --keys, as a user who may read it.";
    throw new KkError({ code: "input-unreadable", message: messageOf(caught), remedy });
  });
  const { ca } = parseKeys(text, keysFile);
  const issued = await issueCredentials(ca, { role: "coordinator", name: "probe" }, { lifetimeMs: LIFETIME_MS });
  const files = { "ca.pem": issued.caPem, "cert.pem": issued.certificatePem, "key.pem": issued.keyPem };
  for (const [name, content] of Object.entries(files)) await writePrivateFile(join(out, name), content);
}
