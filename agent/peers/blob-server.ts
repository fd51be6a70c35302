import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { pipeline } from "node:stream/promises";
import { createServer, type Server, type TLSSocket } from "node:tls";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { KkError } from "../../shared/errors.ts";
import type { GrantBlobRequest } from "../../shared/gen/kkctl/v1/peers_pb.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import { identityOf } from "../../shared/tls/identity.ts";
import { STALL_MS, tlsOptions } from "./transport.ts";

const LONGEST_GRANT_SECONDS = 300;

/** Listens only while a grant is open. A peer writes a digest, and gets the bytes or a closed connection. */
export class BlobServer {
  readonly #blobs: BlobStore;
  readonly #credentials: LiveCredentials;
  readonly #address: { readonly host?: string; readonly port: number };
  /** The timer that ends each, by node id and digest. */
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
    // It fits one TLS record, and so comes whole.
    const digest = String((await once(socket, "data"))[0]);
    if (peer?.role !== "node" || !this.#withdraw(`${peer.name} ${digest}`)) throw new Error("no such grant");
    await pipeline(this.#blobs.read(digest), socket);
  }
}
