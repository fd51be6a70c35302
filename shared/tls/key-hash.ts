import { X509Certificate } from "node:crypto";
import { digestOf } from "../blobs/digest.ts";

/** Gives the digest of a certificate's public key, by which a cluster's CA is known. */
export function publicKeyHash(certificate: Uint8Array | string): string {
  const key = new X509Certificate(certificate).publicKey.export({ type: "spki", format: "der" });
  return digestOf(key);
}
