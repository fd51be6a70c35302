import { randomBytes } from "node:crypto";
import { isIP } from "node:net";
import { join } from "node:path";
import { run } from "../shell.ts";

/** Paths of PEM files. */
export interface KeyPair {
  cert: string;
  key: string;
}

export interface Authority extends KeyPair {
  /** A certificate for these DNS names and addresses, good for a server or a client. */
  issue(names: string[]): Promise<KeyPair>;
}

async function certificate(dir: string, subject: string, extra: string[]): Promise<KeyPair> {
  const stem = join(dir, randomBytes(4).toString("hex"));
  const pair = { cert: `${stem}.crt`, key: `${stem}.key` };
  const newKey = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", pair.key];
  await run([
    "openssl",
    "req",
    "-x509",
    ...newKey,
    "-days",
    "30",
    "-subj",
    `/CN=${subject}`,
    "-out",
    pair.cert,
    ...extra,
  ]);
  return pair;
}

/** A private CA with its files in `dir`. openssl makes it, so that it shares no code with the product. */
export async function createAuthority(dir: string): Promise<Authority> {
  const ca = await certificate(dir, `lab CA ${randomBytes(4).toString("hex")}`, []);
  const issue = (names: string[]): Promise<KeyPair> => {
    const extensions = [
      "basicConstraints=critical,CA:FALSE",
      "extendedKeyUsage=serverAuth,clientAuth",
      `subjectAltName=${names.map((name) => `${isIP(name) ? "IP" : "DNS"}:${name}`).join(",")}`,
    ].flatMap((extension) => ["-addext", extension]);
    return certificate(dir, names[0] ?? "lab", ["-CA", ca.cert, "-CAkey", ca.key, ...extensions]);
  };
  return { ...ca, issue };
}
