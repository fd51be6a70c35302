import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { messageOf } from "../../shared/errors.ts";
import { RenewalScheduleSchema } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { repeat } from "../../shared/poll.ts";
import { describeCertificate, isDueForRenewal } from "../../shared/tls/credentials.ts";
import { issueCredentials } from "../../shared/tls/issue.ts";
import type { Endpoint } from "../agents/pool.ts";
import { endpointsOf, renewAgent } from "./agents.ts";
import type { Trust } from "./services.ts";

const KEY = "nodes";
const DAY_MS = 86_400_000;
/** A sweep that a replica did not finish is begun again after this long at most. */
const RETRY_MS = 10 * 60_000;
const NODES_AT_ONCE = 8;

/** Renews this replica's certificate and the nodes' once two thirds of their life have passed, until `signal`. */
export function keepRenewing(trust: Trust, signal: AbortSignal): void {
  const sweepMs = Math.min(DAY_MS, trust.certificateLifetimeMs / 12);
  const retryMs = Math.min(RETRY_MS, sweepMs);
  repeat(retryMs, signal, trust.logger, "renew its certificate", () => renewOwn(trust));
  repeat(retryMs, signal, trust.logger, "renew the nodes' certificates", () =>
    sweepIfDue(trust, { sweepMs, retryMs }, signal),
  );
}

async function renewOwn({ ca, credentials, certificateLifetimeMs: lifetimeMs }: Trust): Promise<void> {
  const own = describeCertificate(credentials.current.certificatePem);
  if (own.identity && isDueForRenewal(own))
    credentials.replace(await issueCredentials(ca, own.identity, { lifetimeMs }));
}

/** The schedule is stored, so that one replica sweeps, and an embedded coordinator does not at every start. */
async function sweepIfDue(
  trust: Trust,
  { sweepMs, retryMs }: { readonly sweepMs: number; readonly retryMs: number },
  signal: AbortSignal,
): Promise<void> {
  const plans = await trust.store.plans.list();
  if (plans.length === 0) return;
  const schedule = trust.store.records("renewal", RenewalScheduleSchema);
  const claim = randomUUID();
  const after = (ms: number): bigint => BigInt(Math.round(Date.now() + ms));
  const claimed = await schedule.update(KEY, (stored) => {
    const waiting = stored.nextUnixMs > after(0) && stored.nextUnixMs <= after(sweepMs);
    return waiting ? undefined : { ...stored, claim, nextUnixMs: after(retryMs) };
  });
  if (claimed.claim !== claim) return;
  for (const { name } of plans) {
    const { nodes } = await endpointsOf(trust, name);
    await pLimit(NODES_AT_ONCE).map(nodes, (node) => (signal.aborted ? undefined : renewIfDue(trust, name, node)));
  }
  if (!signal.aborted) await schedule.put(KEY, { claim, nextUnixMs: after(sweepMs) });
}

async function renewIfDue(trust: Trust, plan: string, node: Endpoint): Promise<void> {
  const peer = await trust.pool.probe(node).catch(() => undefined); // the observer reports a node that is down
  if (!peer?.ours || peer.identity?.name !== node.id || !isDueForRenewal(peer)) return;
  try {
    const notAfter = await renewAgent(trust, plan, node, false);
    trust.logger.info({ plan, node: node.name, notAfter }, "renewed a node's certificate");
  } catch (caught) {
    trust.logger.warn({ plan, node: node.name }, `could not renew a node's certificate: ${messageOf(caught)}`);
  }
}
