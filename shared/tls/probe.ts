import { connect } from "node:tls";
import type { HostPort } from "../values/host.ts";
import { type CertificateInfo, type Credentials, describeCertificate, isSignedBy } from "./credentials.ts";
import { SERVER_NAME } from "./identity.ts";

export interface ProbedPeer extends CertificateInfo {
  /** Whether the CA of the given credentials signed its certificate, even one that has expired. */
  readonly ours: boolean;
  /** Whether it hung up on the given credentials. A server that takes them starts to speak HTTP/2. */
  readonly hungUp: boolean;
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
      if (!raw) return void socket.destroy(new Error("the peer showed no certificate"));
      const conclude = (hungUp: boolean): void => {
        resolve({ ...describeCertificate(raw), ours: isSignedBy(raw, caPem), hungUp });
        socket.destroy();
      };
      // In TLS 1.3 a server judges the client only after the client's side of the handshake is done.
      for (const event of ["error", "close"]) socket.prependListener(event, () => conclude(true));
      for (const event of ["data", "timeout"]) socket.prependListener(event, () => conclude(false));
      socket.resume();
    });
  });
}
