import type { SecureContextOptions } from "node:tls";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";

/** A peer that loses power closes no connection. */
export const STALL_MS = 15_000;

export function tlsOptions({ current }: LiveCredentials): SecureContextOptions {
  return { ca: current.caPem, cert: current.certificatePem, key: current.keyPem, minVersion: "TLSv1.3" };
}
