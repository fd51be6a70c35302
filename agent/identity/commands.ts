import { text } from "node:stream/consumers";
import { KkError } from "../../shared/errors.ts";
import { describeCertificate } from "../../shared/tls/credentials.ts";
import type { JoinOptions } from "./join.ts";
import { acceptCertificate, type IdentityHost, requestCertificate } from "./store.ts";

/** `kk-agent request`: prints a certificate request. The key stays on the node. */
export async function requestCommand(host: IdentityHost): Promise<void> {
  process.stdout.write(await requestCertificate(host));
}

/** `kk-agent enrol [--take-over]`: reads the node's certificate and then the CA's, as PEM, from standard input. */
export async function enrolCommand(host: IdentityHost, options: { readonly takeOver: boolean }): Promise<void> {
  const blocks = (await text(process.stdin)).match(/-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----/g);
  const [certificatePem, caPem, ...rest] = (blocks ?? []).map((block) => `${block}\n`);
  if (!certificatePem || !caPem || rest.length > 0) {
    const message = "standard input does not hold two certificates, the node's and the CA's";
    throw new KkError({ code: "usage", message, remedy: "Pass on what `kkctl agent sign` prints, unchanged." });
  }
  await acceptCertificate(host, { certificatePem, caPem }, options);
  process.stderr.write(`enrolled as ${describeCertificate(certificatePem).label}\n`);
}

/** `kk-agent join [--take-over] [--wait SECONDS]`: reads a token from standard input. */
export async function joinCommand(host: IdentityHost, options: JoinOptions): Promise<void> {
  const { join } = await import("./join.ts");
  const { certificatePem } = await join(host, await text(process.stdin), options);
  process.stderr.write(`enrolled as ${describeCertificate(certificatePem).label}\n`);
}
