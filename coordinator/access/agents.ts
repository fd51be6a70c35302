import { setTimeout as sleep } from "node:timers/promises";
import type * as grpc from "@grpc/grpc-js";
import { releaseIdOf } from "../../shared/agent-release.ts";
import { KkError } from "../../shared/errors.ts";
import { AgentCareService, type AgentRelease } from "../../shared/gen/kkctl/v1/agent_care_pb.ts";
import { type Client, createClient } from "../../shared/grpc/client.ts";
import { describeCertificate } from "../../shared/tls/credentials.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { ConnectionFailed, plainReason } from "../agents/connection-failed.ts";
import { openChannelIgnoringExpiry } from "../agents/expired-peer.ts";
import type { Endpoint } from "../agents/pool.ts";
import { signNode, type Trust } from "./services.ts";

type Care = Client<typeof AgentCareService>;

const QUICK = { timeoutMs: 15_000 };
const SLOW = { timeoutMs: 180_000 };
const TRIAL_SECONDS = 60;
const POLL_MS = 500;

/** The nodes of a stored plan, each with its id unless it is revoked. */
export async function endpointsOf({ store }: Trust, name: string): Promise<{ plan: string; nodes: Endpoint[] }> {
  const [record, enrolments] = await Promise.all([store.plans.require(name), store.nodes.read()]);
  const nodes = record.nodes.map(({ name: node, host, port }) => {
    return { name: node, host, port, id: enrolments.idOf(record.name, node) ?? "" };
  });
  return { plan: record.name, nodes };
}

export async function releaseOf(trust: Trust, node: Endpoint): Promise<AgentRelease> {
  const { release } = await withCare(trust, node, (care) => care.getRelease({}, QUICK));
  if (release) return release;
  throw new Error(`the agent of ${node.name} did not describe itself`);
}

/** The node keeps its id and gets a new key. Gives the new certificate's end. */
export function renewAgent(trust: Trust, plan: string, node: Endpoint, evenIfExpired: boolean): Promise<Date> {
  const renew = async (care: Care): Promise<Date> => {
    const { csrPem } = await care.requestCertificate({}, QUICK);
    const certificatePem = await signNode(trust, csrPem, { id: node.id, plan, name: node.name });
    await care.installCertificate({ certificatePem }, QUICK);
    return describeCertificate(certificatePem).notAfter;
  };
  return withCare(trust, node, renew, evenIfExpired);
}

/** The new agent is kept only once it has answered over a new connection. Otherwise the node falls back by itself. */
export async function upgradeAgent(
  trust: Trust,
  node: Endpoint,
  digests: Record<string, string>,
  signal: AbortSignal,
): Promise<AgentRelease> {
  const id = releaseIdOf(digests);
  const before = await releaseOf(trust, node);
  if (before.id !== id) {
    const agent = trust.pool.client(node);
    const needed = Object.entries(digests).flatMap(([name, digest]) => (before.digests[name] === digest ? [] : digest));
    for (const digest of (await agent.findMissingBlobs({ digests: needed }, QUICK)).digests) {
      await trust.blobs.send(agent, digest, signal);
    }
    await withCare(trust, node, (care) => care.tryRelease({ digests, trialSeconds: TRIAL_SECONDS }, SLOW)).catch(
      (caught: unknown) => {
        if (!(caught instanceof ConnectionFailed)) throw caught; // the restart can overtake the reply
      },
    );
    if ((await nextProcess(trust, node, before)).id !== id) {
      throw new KkError({
        code: "upgrade-failed",
        message: `the new agent did not start, or did not answer in ${TRIAL_SECONDS} s, and the old one is back`,
        remedy: "See `journalctl -u kk-agent` on the node.",
      });
    }
  }
  await withCare(trust, node, (care) => care.keepRelease({ id }, SLOW));
  return releaseOf(trust, node);
}

async function nextProcess(trust: Trust, node: Endpoint, before: AgentRelease): Promise<AgentRelease> {
  for (const deadline = Date.now() + 2 * TRIAL_SECONDS * 1000; Date.now() < deadline; await sleep(POLL_MS)) {
    const release = await releaseOf(trust, node).catch(() => undefined);
    if (release && release.process !== before.process) return release;
  }
  throw new ConnectionFailed(node, "it did not come back from its restart");
}

async function withCare<Result>(
  { pool, credentials }: Trust,
  node: Endpoint,
  work: (care: Care) => Promise<Result>,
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
