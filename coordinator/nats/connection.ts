import { checkServerIdentity, type PeerCertificate } from "node:tls";
import { connect, type NatsConnection } from "nats";
import { KkError, messageOf } from "../../shared/errors.ts";

export interface NatsOptions {
  /** Each is `HOST:PORT` or a `nats://` or `tls://` URL. */
  readonly servers: readonly string[];
  readonly user: string;
  readonly password: string;
  /** Certificates and key, as PEM. With this set, a server that offers no TLS is refused. */
  readonly tls?: { readonly ca: string; readonly cert?: string; readonly key?: string };
  /** How many servers keep a copy of each record: 1, or 3 on a cluster. */
  readonly replicas: number;
}

export async function connectToNats({ servers, user, password, tls }: NatsOptions): Promise<NatsConnection> {
  try {
    return await connect({
      name: "kk-coordinator",
      servers: [...servers],
      user,
      pass: password,
      tls: tls && { ...tls, ...anyOf(servers) },
      maxReconnectAttempts: -1,
      reconnectTimeWait: 250,
      pingInterval: 5_000,
      maxPingOut: 3,
      ignoreClusterUpdates: true,
      noAsyncTraces: true,
    });
  } catch (caught) {
    const message = `the coordinator cannot use NATS at ${servers.join(", ")}: ${messageOf(caught)}`;
    const remedy = "Check that nats-server runs there, and the coordinator's NATS credentials.";
    throw new KkError({ code: "unreachable", message, remedy }, { cause: caught });
  }
}

/** Accepts a certificate for any of the servers. By default, the client checks an IP address against `localhost`. */
function anyOf(servers: readonly string[]): object {
  const hosts = servers.map((server) =>
    new URL(`nats://${server.replace(/^\w+:\/\//, "")}`).hostname.replace(/[[\]]/g, ""),
  );
  return {
    checkServerIdentity: (_host: string, certificate: PeerCertificate): Error | undefined => {
      const mismatches = hosts.map((host) => checkServerIdentity(host, certificate));
      return mismatches.includes(undefined) ? undefined : mismatches[0];
    },
  };
}
