import { connect } from "node:tls";
import type { HostPort } from "../values/host.ts";
import { type CertificateInfo, type Credentials, describeCertificate, isSignedBy } from "./credentials.ts";
import { SERVER_NAME } from "./identity.ts";

export interface ProbedPeer extends CertificateInfo {
  /** Signed by the CA of the credentials given, whether or not it has expired. */
  readonly ours: boolean;
}

/**
 * Shakes hands and sends nothing, to explain why a channel does not connect. What a certificate from another CA says
 * is unproven. It rejects with the socket's own error if nothing answers in TLS.
 */
export function probePeer(
  { host, port }: Required<HostPort>,
  { caPem, certificatePem, keyPem }: Credentials,
  timeoutMs: number,
): Promise<ProbedPeer> {
  return new Promise((resolve, reject) => {
    const socket = connect({
      host,
      port,
      servername: SERVER_NAME,
      ALPNProtocols: ["h2"],
      ca: caPem,
      cert: certificatePem,
      key: keyPem,
      rejectUnauthorized: false,
      timeout: timeoutMs,
    });
    socket.on("error", reject);
    socket.once("timeout", () => socket.destroy(new Error(`no answer in ${timeoutMs / 1000} s`)));
    socket.once("secureConnect", () => {
      const { raw } = socket.getPeerCertificate();
      socket.destroy();
      if (raw) resolve({ ...describeCertificate(raw), ours: isSignedBy(raw, caPem) });
      else reject(new Error("the peer showed no certificate"));
    });
  });
}
