import type { BlobStore } from "../../shared/blobs/blob-store.ts";
import type { FetchBlobRequest, GrantBlobRequest } from "../../shared/gen/kkctl/v1/peers_pb.ts";
import { AGENT_PORT, PEER_PORT } from "../../shared/product.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import { BlobServer } from "./blob-server.ts";
import { fetchFromPeer } from "./fetch.ts";

/** Passes blobs to and from other nodes, when the coordinator says so. */
export interface Peers {
  grant(request: GrantBlobRequest): Promise<{ port: number; size: bigint }>;
  fetch(request: FetchBlobRequest, signal: AbortSignal): Promise<void>;
  close(): void;
}

/** An agent that is not on the usual port may share its machine with others, so the system chooses a port for it. */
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
