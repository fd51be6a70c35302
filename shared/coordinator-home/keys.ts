import { randomBytes } from "node:crypto";
import { hostname, userInfo } from "node:os";
import * as z from "zod";
import { KkError } from "../errors.ts";
import { readTextIfPresent } from "../private-file.ts";
import type { Authority } from "../tls/issue.ts";

/** What every replica of one coordinator shares. Whoever has it is root on every node. */
export interface Keys {
  readonly ca: Authority;
  readonly stateKey: Uint8Array;
}

const stored = z.object({
  format: z.literal(1),
  ca: z.object({ certificatePem: z.string(), keyPem: z.string() }),
  stateKey: z.base64().length(44),
});

export async function generateKeys(): Promise<Keys> {
  const { createAuthority } = await import("../tls/issue.ts");
  const maker = `${userName()}@${hostname()}`.slice(0, 40);
  const label = `kkctl ${maker} ${new Date().toISOString().slice(0, 16)}Z`;
  return { ca: await createAuthority(label), stateKey: randomBytes(32) };
}

export function formatKeys({ ca, stateKey }: Keys): string {
  return JSON.stringify({ format: 1, ca, stateKey: Buffer.from(stateKey).toString("base64") });
}

export function parseKeys(text: string, origin: string): Keys {
  try {
    const { ca, stateKey } = stored.parse(JSON.parse(text));
    return { ca, stateKey: Buffer.from(stateKey, "base64") };
  } catch {
    // The parser's own message could quote a key.
    throw new KkError({
      code: "credentials-invalid",
      message: `the coordinator's keys in ${origin} are damaged, or from a newer kkctl`,
      remedy:
        "Run `kkctl state restore FILE` with a backup, or start from an empty $KKCTL_HOME and run `kkctl apply PLAN --take-over`.",
    });
  }
}

export async function readKeys(path: string): Promise<Keys | undefined> {
  const text = await readTextIfPresent(path);
  return text === undefined ? undefined : parseKeys(text, path);
}

function userName(): string {
  try {
    return userInfo().username;
  } catch {
    return "unknown"; // a container's user may have no name
  }
}
