import type { Socket } from "node:net";
import { connect } from "node:tls";
import * as grpc from "@grpc/grpc-js";
import { type Credentials, describeCertificate, isSignedBy } from "../../shared/tls/credentials.ts";
import { CLIENT_OPTIONS } from "../../shared/tls/grpc.ts";
import { SERVER_NAME } from "../../shared/tls/identity.ts";

/** Opens a channel to the node with this id even if its certificate has expired. It is only for renewing that. */
export function openChannelIgnoringExpiry(address: string, credentials: Credentials, id: string): grpc.Client {
  return new grpc.Client(address, new ExpiryIgnored(credentials, id), CLIENT_OPTIONS);
}

/**
 * Credentials that check a node's certificate in all but its dates. TLS has no switch for dates alone, so the handshake
 * proves only that the peer has the key, and the rest is checked here.
 */
class ExpiryIgnored extends grpc.ChannelCredentials {
  readonly #credentials: Credentials;
  readonly #id: string;

  constructor(credentials: Credentials, id: string) {
    super();
    this.#credentials = credentials;
    this.#id = id;
  }

  override _isSecure(): boolean {
    return true;
  }

  override _equals(other: grpc.ChannelCredentials): boolean {
    return other === this;
  }

  override _createSecureConnector(): grpc.experimental.SecureConnector {
    return {
      connect: async (socket: Socket) => ({ socket: await this.#shakeHands(socket), secure: true }),
      waitForReady: async (): Promise<void> => {},
      getCallCredentials: () => grpc.credentials.createEmpty(),
      destroy: (): void => {},
    };
  }

  #shakeHands(socket: Socket): Promise<Socket> {
    const { caPem, certificatePem: cert, keyPem: key } = this.#credentials;
    return new Promise((resolve, reject) => {
      const options = { socket, cert, key, servername: SERVER_NAME, ALPNProtocols: ["h2"], rejectUnauthorized: false };
      const secure = connect(options).on("error", reject);
      secure.once("secureConnect", () => {
        const { raw } = secure.getPeerCertificate();
        const identity = raw && isSignedBy(raw, caPem) ? describeCertificate(raw).identity : undefined;
        if (identity?.role === "node" && identity.name === this.#id) resolve(secure);
        else secure.destroy(new Error("the agent's certificate is another node's, another CA's, or revoked"));
      });
    });
  }
}
