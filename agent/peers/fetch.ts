import { once } from "node:events";
import { addAbortSignal } from "node:stream";
import { connect, type PeerCertificate } from "node:tls";
import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import { KkError, messageOf } from "../../shared/errors.ts";
import type { FetchBlobRequest } from "../../shared/gen/kkctl/v1/peers_pb.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import { identityOf } from "../../shared/tls/identity.ts";
import { STALL_MS, tlsOptions } from "./transport.ts";

const CONNECT_MS = 4000;

export async function fetchFromPeer(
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
