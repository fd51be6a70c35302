import { X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { digestOf } from "../../shared/blobs/digest.ts";

export function publicKeyHash(certificate: Buffer): string {
  const key = new X509Certificate(certificate).publicKey.export({ type: "spki", format: "der" });
  return digestOf(key);
}

export function coversName(certificate: X509Certificate, name: string): boolean {
  return (isIP(name) ? certificate.checkIP(name) : certificate.checkHost(name, { wildcards: false })) !== undefined;
}
