import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { addAbortSignal } from "node:stream";
import { pipeline } from "node:stream/promises";
import {
  connect,
  createServer,
  type PeerCertificate,
  type SecureContextOptions,
  type Server,
  type TLSSocket,
} from "node:tls";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import type { FetchBlobRequest, GrantBlobRequest } from "../../shared/gen/kkctl/v1/peers_pb.ts";
import { AGENT_PORT, PEER_PORT } from "../../shared/product.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import { identityOf } from "../../shared/tls/identity.ts";

const LONGEST_GRANT_SECONDS = 300;
const CONNECT_MS = 4000;
/** A peer that loses power closes no connection. */
const STALL_MS = 15_000;

/** The transfer of blobs to and from other nodes, when the coordinator says so. */
export interface Peers {
  grant(request: GrantBlobRequest): Promise<{ port: number; size: bigint }>;
  fetch(request: FetchBlobRequest, signal: AbortSignal): Promise<void>;
  close(): void;
}

/**
 * Sets up peer transfers. An agent that is not on the usual port may share its machine, so the system picks its port.
 */
export function createPeers(
  blobs: BlobStore,
  credentials: LiveCredentials,
  { listen: host, port = AGENT_PORT }: { readonly listen?: string; readonly port?: number },
): Peers {
  const server = new BlobServer(blobs, credentials, { host, port: port === AGENT_PORT ? PEER_PORT : 0 });
  return {
    grant: (request) => server.grant(request),
    fetch: (request, signal) => fetchFromPeer(request, { blobs, credentials, signal }),
    close: () => server.close(),
  };
}

/** Listens only while a grant is open. A peer writes a digest, and gets the bytes or a closed connection. */
class BlobServer {
  readonly #blobs: BlobStore;
  readonly #credentials: LiveCredentials;
  readonly #address: { readonly host?: string; readonly port: number };
  /** The timer that ends each grant, by node id and digest. */
  readonly #grants = new Map<string, NodeJS.Timeout>();
  readonly #sockets = new Set<TLSSocket>();
  #server: Promise<Server> | undefined;

  constructor(blobs: BlobStore, credentials: LiveCredentials, address: { host?: string; port: number }) {
    this.#blobs = blobs;
    this.#credentials = credentials;
    this.#address = address;
  }

  async grant({ digest, nodeId, seconds }: GrantBlobRequest): Promise<{ port: number; size: bigint }> {
    const size = await this.#blobs.size(digest);
    if (size === undefined) {
      throw new KkError({ code: "blob-invalid", message: `this node lacks ${digest}`, remedy: "Send it first." });
    }
    const key = `${nodeId} ${digest}`;
    clearTimeout(this.#grants.get(key));
    this.#grants.set(
      key,
      setTimeout(() => this.#withdraw(key), Math.min(seconds, LONGEST_GRANT_SECONDS) * 1000),
    );
    this.#server ??= this.#listen();
    const { port } = (await this.#server).address() as AddressInfo;
    return { port, size: BigInt(size) };
  }

  close(): void {
    for (const key of this.#grants.keys()) this.#withdraw(key);
    for (const socket of this.#sockets) socket.destroy();
  }

  #withdraw(key: string): boolean {
    clearTimeout(this.#grants.get(key));
    const wasOpen = this.#grants.delete(key);
    if (this.#grants.size === 0) {
      this.#server?.then((server) => server.close()).catch(() => {});
      this.#server = undefined;
    }
    return wasOpen;
  }

  async #listen(): Promise<Server> {
    const options = { ...tlsOptions(this.#credentials), requestCert: true, handshakeTimeout: STALL_MS };
    const server = createServer(options, (socket) => {
      this.#sockets.add(socket);
      socket.on("error", () => {}).once("close", () => this.#sockets.delete(socket));
      socket.setTimeout(STALL_MS, () => socket.destroy());
      this.#serve(socket).catch(() => socket.destroy());
    });
    await once(server.listen(this.#address), "listening");
    return server;
  }

  async #serve(socket: TLSSocket): Promise<void> {
    const peer = identityOf(socket.getPeerCertificate());
    // The digest fits one TLS record, and so comes whole.
    const digest = String((await once(socket, "data"))[0]);
    if (peer?.role !== "node" || !this.#withdraw(`${peer.name} ${digest}`)) throw new Error("no such grant");
    await pipeline(this.#blobs.read(digest), socket);
  }
}

async function fetchFromPeer(
  { digest, nodeId, host, port, size }: FetchBlobRequest,
  { blobs, credentials, signal }: { blobs: BlobStore; credentials: LiveCredentials; signal: AbortSignal },
): Promise<void> {
  const checkServerIdentity = (_: string, certificate: PeerCertificate): Error | undefined => {
    const peer = identityOf(certificate);
    return peer?.role === "node" && peer.name === nodeId ? undefined : new Error("it is another node");
  };
  const failure = (reason: string): KkError =>
    new KkError({
      code: "peer-failed",
      message: `the peer at ${host}: ${reason}`,
      remedy: "Send the blob another way.",
    });

  // A peer is trusted with neither the content nor its length.
  async function* content(): AsyncIterable<Uint8Array> {
    const socket = connect({ ...tlsOptions(credentials), host, port, checkServerIdentity, timeout: CONNECT_MS });
    addAbortSignal(signal, socket);
    socket.on("error", () => {}).on("timeout", () => socket.destroy(new Error("it does not answer")));
    try {
      await once(socket, "secureConnect");
      socket.setTimeout(STALL_MS).write(digest);
      let left = size;
      for await (const chunk of socket as AsyncIterable<Buffer>) {
        left -= BigInt(chunk.length);
        if (left < 0n) throw new Error("it sent too much");
        yield chunk;
      }
      if (left > 0n) throw new Error("it hung up early");
    } catch (caught) {
      throw failure(messageOf(caught));
    } finally {
      socket.destroy();
    }
  }
  await blobs.put(digest, content());
}

function tlsOptions({ current }: LiveCredentials): SecureContextOptions {
  return { ca: current.caPem, cert: current.certificatePem, key: current.keyPem, minVersion: "TLSv1.3" };
}
