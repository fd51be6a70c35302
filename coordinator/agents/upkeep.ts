import type * as grpc from "@grpc/grpc-js";
import { releaseIdOf } from "../../shared/agent-release.ts";
import { KkError } from "../../shared/errors.ts";
import { AgentCareService, type AgentRelease } from "../../shared/gen/kkctl/v1/agent_care_pb.ts";
import { type Client, createClient } from "../../shared/grpc/client.ts";
import { poll } from "../../shared/poll.ts";
import type { LiveCredentials } from "../../shared/tls/credentials.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { ConnectionFailed, plainReason } from "./connection-failed.ts";
import { openChannelIgnoringExpiry } from "./expired-peer.ts";
import type { AgentClient, AgentPool, Endpoint } from "./pool.ts";

/** What a call to an agent's upkeep service needs. Each call makes a connection of its own. */
export interface UpkeepServices {
  readonly pool: AgentPool;
  readonly credentials: LiveCredentials;
}

export type UpkeepClient = Client<typeof AgentCareService>;

export const QUICK = { timeoutMs: 15_000 };

const SLOW = { timeoutMs: 180_000 };

const TRIAL_SECONDS = 60;

const POLL_MS = 500;

/** The release that a node's agent runs. */
export async function releaseOf(services: UpkeepServices, node: Endpoint): Promise<AgentRelease> {
  const { release } = await withUpkeep(services, node, (upkeep) => upkeep.getRelease({}, QUICK));
  if (release) return release;
  throw new Error(`the agent of ${node.name} did not describe itself`);
}

/** Upgrades a node's agent. The new one is kept only once it has answered; otherwise the node falls back by itself. */
export async function upgradeAgent(
  services: UpkeepServices & {
    readonly blobs: { send(agent: AgentClient, digest: string, signal: AbortSignal): Promise<void> };
  },
  node: Endpoint,
  digests: Record<string, string>,
  signal: AbortSignal,
): Promise<AgentRelease> {
  const id = releaseIdOf(digests);
  const before = await releaseOf(services, node);
  if (before.id !== id) {
    const agent = services.pool.client(node);
    const needed = Object.entries(digests).flatMap(([name, digest]) => (before.digests[name] === digest ? [] : digest));
    for (const digest of (await agent.findMissingBlobs({ digests: needed }, QUICK)).digests) {
      await services.blobs.send(agent, digest, signal);
    }
    await withUpkeep(services, node, (upkeep) =>
      upkeep.tryRelease({ digests, trialSeconds: TRIAL_SECONDS }, { ...SLOW, signal }),
    ).catch((caught: unknown) => {
      if (!(caught instanceof ConnectionFailed)) throw caught; // the restart can overtake the reply
    });
    if ((await nextProcess(services, node, before, signal)).id !== id) {
      throw new KkError({
        code: "upgrade-failed",
        message: `the new agent did not start, or did not answer in ${TRIAL_SECONDS} s, and the old one is back`,
        remedy: "See `journalctl -u kk-agent` on the node.",
      });
    }
  }
  await withUpkeep(services, node, (upkeep) => upkeep.keepRelease({ id }, SLOW));
  return releaseOf(services, node);
}

async function nextProcess(
  services: UpkeepServices,
  node: Endpoint,
  before: AgentRelease,
  signal: AbortSignal,
): Promise<AgentRelease> {
  for await (const _ of poll({ intervalMs: POLL_MS, timeoutMs: 2 * TRIAL_SECONDS * 1000, signal })) {
    const release = await releaseOf(services, node).catch(() => undefined);
    if (release && release.process !== before.process) return release;
  }
  throw new ConnectionFailed(node, "it did not come back from its restart");
}

/** Runs `work` against a node's upkeep service, on a connection of its own. */
export async function withUpkeep<Result>(
  { pool, credentials }: UpkeepServices,
  node: Endpoint,
  work: (upkeep: UpkeepClient) => Promise<Result>,
  evenIfExpired = false,
): Promise<Result> {
  if (node.id === "") {
    const remedy = "Enrol it again with `kkctl apply PLAN --take-over`, or with a token.";
    throw new KkError({ code: "agent-foreign", message: "the node is revoked or was never enrolled", remedy });
  }
  const address = `dns:${formatHostPort(await pool.route(node))}`;
  const channel = evenIfExpired
    ? openChannelIgnoringExpiry(address, credentials.current, node.id)
    : openChannel(address, credentials.current, { role: "node", name: node.id });
  const explain = ({ details }: grpc.ServiceError): KkError => new ConnectionFailed(node, plainReason(details));
  return work(createClient(AgentCareService, channel, explain)).finally(() => channel.close());
}
