import { createSecureContext, type PeerCertificate, type SecureContext } from "node:tls";
import * as grpc from "@grpc/grpc-js";
import { memoised } from "../collections.ts";
import { CHANNEL_OPTIONS } from "../grpc/wire.ts";
import type { Credentials, LiveCredentials } from "./credentials.ts";
import { describeIdentity, type IdentityRole, identityOf, SERVER_NAME } from "./identity.ts";

/** Who must be at the other end. Without a name, anyone of that role will do. */
export interface ExpectedPeer {
  readonly role: IdentityRole;
  readonly name?: string;
}

export const CLIENT_OPTIONS = {
  ...CHANNEL_OPTIONS,
  "grpc.ssl_target_name_override": SERVER_NAME,
  "grpc.service_config_disable_resolution": 1,
  "grpc.use_local_subchannel_pool": 1,
} as const;

const contexts = new WeakMap<Credentials, SecureContext>();

/**
 * Server credentials that admit only callers with a certificate from the CA. The service's guard then checks whose it
 * is.
 */
export function serverCredentials(credentials: LiveCredentials): grpc.ServerCredentials {
  const provider = providerOf(credentials);
  return grpc.experimental.createCertificateProviderServerCredentials(provider, provider, true);
}

/** A channel to `HOST:PORT` that checks the peer's identity and not its host name. The caller closes it. */
export function openChannel(
  address: string,
  credentials: Credentials,
  expected: ExpectedPeer,
  options: grpc.ChannelOptions = {},
): grpc.Client {
  const channelCredentials = grpc.credentials.createFromSecureContext(contextOf(credentials), {
    checkServerIdentity: (_host: string, certificate: PeerCertificate) => mismatch(certificate, expected),
  });
  return new grpc.Client(address, channelCredentials, { ...CLIENT_OPTIONS, ...options });
}

/** Server credentials for the listener that enrols by token, whose callers have no certificate yet. */
export function anonymousServerCredentials(credentials: LiveCredentials): grpc.ServerCredentials {
  const provider = providerOf(credentials);
  return grpc.experimental.createCertificateProviderServerCredentials(provider, provider, false);
}

/** A channel to the listener that enrols by token. */
export function openAnonymousChannel(address: string, caPem: string): grpc.Client {
  const channelCredentials = grpc.credentials.createSsl(Buffer.from(caPem), null, null, {
    checkServerIdentity: (_host: string, certificate: PeerCertificate) =>
      mismatch(certificate, { role: "coordinator" }),
  });
  return new grpc.Client(address, channelCredentials, CLIENT_OPTIONS);
}

/** The TLS context of these credentials. All channels share it, as loading the keys costs more than a handshake. */
function contextOf(credentials: Credentials): SecureContext {
  const { caPem: ca, certificatePem: cert, keyPem: key } = credentials;
  return memoised(contexts, credentials, () => createSecureContext({ ca, cert, key }));
}

function mismatch(certificate: PeerCertificate, { role, name }: ExpectedPeer): Error | undefined {
  const found = identityOf(certificate);
  if (found?.role === role && (name === undefined || found.name === name)) return undefined;
  return new Error(`expected ${role}${name ? ` ${name}` : ""}, but the peer is ${describeIdentity(found)}`);
}

function providerOf(live: LiveCredentials): grpc.experimental.CertificateProvider {
  const feeds = new Map<unknown, (credentials: Credentials) => void>();
  const add = (listener: unknown, feed: (credentials: Credentials) => void): void => {
    feeds.set(listener, feed);
    live.subscribe(feed);
    process.nextTick(() => feed(live.current));
  };
  const remove = (listener: unknown): void => {
    const feed = feeds.get(listener);
    if (feed) live.unsubscribe(feed);
    feeds.delete(listener);
  };
  return {
    addCaCertificateListener: (listener) =>
      add(listener, ({ caPem }) => listener({ caCertificate: Buffer.from(caPem) })),
    addIdentityCertificateListener: (listener) =>
      add(listener, ({ certificatePem, keyPem }) =>
        listener({ certificate: Buffer.from(certificatePem), privateKey: Buffer.from(keyPem) }),
      ),
    removeCaCertificateListener: remove,
    removeIdentityCertificateListener: remove,
  };
}
