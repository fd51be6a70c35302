import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Server } from "@grpc/grpc-js";
import { STATE_FOLDER } from "../../shared/agent-paths.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { messageOf } from "../../shared/errors.ts";
import { AgentCareService } from "../../shared/gen/kkctl/v1/agent_care_pb.ts";
import { AgentService } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { AgentRemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { addService, type Guard, listen } from "../../shared/grpc/server.ts";
import { addStandardServices } from "../../shared/grpc/standard.ts";
import { CHANNEL_OPTIONS } from "../../shared/grpc/wire.ts";
import { type Logger, silentLogger } from "../../shared/log.ts";
import { AGENT_PORT } from "../../shared/product.ts";
import { LiveCredentials } from "../../shared/tls/credentials.ts";
import { serverCredentials } from "../../shared/tls/grpc.ts";
import { requireRole } from "../../shared/tls/identity.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { Engine } from "../engine/engine.ts";
import { exemptMountOf } from "../host/file-calls.ts";
import { createHost } from "../host/local-host.ts";
import { createRemoteAccess } from "../remote/handlers.ts";
import { Journal } from "../state/journal.ts";
import { pruneBlobs } from "../state/store.ts";
import { agentHandlers } from "./handlers.ts";
import { loadCredentials } from "./identity.ts";
import { maintenanceHandlers } from "./maintenance.ts";
import { createPeers } from "./peers.ts";
import { PortHolder } from "./ports.ts";

const PRUNE_EVERY_MS = 6 * 3600_000;
const LAST_REPLIES_MS = 1000;

/** Where an agent listens, and what it may touch. */
export interface AgentOptions {
  /** A folder to confine the agent to. */
  readonly root?: string;
  /** An address of this machine. The default is all of them. */
  readonly listen?: string;
  /** The port to listen on. With 0 the system chooses. */
  readonly port?: number;
  readonly log?: Logger;
}

/** An agent that is listening. */
export interface RunningAgent {
  readonly port: number;
  close(): Promise<void>;
}

/** Opens the node's state and starts to serve. One process can hold many agents. */
export async function startAgent(options: AgentOptions = {}): Promise<RunningAgent> {
  const { root, log = silentLogger() } = options;
  const host = createHost(root);
  const credentials = new LiveCredentials(await loadCredentials(host));
  await host.makePrivateFolder(STATE_FOLDER);
  await exemptMountOf(join(root ?? "/", await host.realPath(STATE_FOLDER)));
  const blobs = new BlobStore(join(root ?? "/", await host.realPath(`${STATE_FOLDER}/blobs`)));
  const store = { host, blobs, journal: await Journal.open(host) };
  const engine = new Engine(store, log);
  const ports = new PortHolder(host);
  const peers = createPeers(blobs, credentials, options);

  const server = new Server(CHANNEL_OPTIONS);
  const guard: Guard<unknown> = (peer) => requireRole(peer, "coordinator");
  addService(server, AgentService, agentHandlers(store, engine, ports, peers), guard);
  const maintenance = maintenanceHandlers(host, credentials, (digest) => blobs.read(digest));
  addService(server, AgentCareService, maintenance, guard);
  const remote = createRemoteAccess(store, log);
  addService(server, AgentRemoteService, remote.handlers, guard);
  let closing = false;
  addStandardServices(server, {
    services: [AgentService, AgentCareService, AgentRemoteService],
    isServing: async () => !closing,
    guards: { health: guard, reflection: guard },
  });
  // A host with IPv6 switched off cannot listen on `::`.
  const bind = (address: string): Promise<number> =>
    listen(server, formatHostPort({ host: address, port: options.port ?? AGENT_PORT }), serverCredentials(credentials));
  const port = await (options.listen ? bind(options.listen) : bind("::").catch(() => bind("0.0.0.0")));

  // Only the process that holds the port may act on the node.
  engine.start();
  const prune = (): void => {
    if (engine.quietSince === undefined) return;
    pruneBlobs(store, store.journal.ledger).catch((caught: unknown) =>
      log.warn(`could not prune blobs: ${messageOf(caught)}`),
    );
  };
  prune();
  const pruning = setInterval(prune, PRUNE_EVERY_MS).unref();

  return {
    port,
    async close(): Promise<void> {
      closing = true;
      clearInterval(pruning);
      await engine.close();
      await remote.close();
      await ports.close();
      peers.close();
      // A caller that has vanished never closes its side, so the orderly way need not end.
      const orderly = new Promise((resolve) => server.tryShutdown(resolve));
      await Promise.race([orderly, sleep(LAST_REPLIES_MS)]);
      server.forceShutdown();
    },
  };
}
