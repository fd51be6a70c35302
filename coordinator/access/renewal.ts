import { randomUUID } from "node:crypto";
import pLimit from "p-limit";
import { messageOf } from "../../shared/errors.ts";
import { RenewalScheduleSchema } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { repeat } from "../../shared/poll.ts";
import { describeCertificate, isDueForRenewal } from "../../shared/tls/credentials.ts";
import { issueCredentials } from "../../shared/tls/issue.ts";
import type { Endpoint } from "../agents/pool.ts";
import { endpointsOf, renewAgent } from "./agents.ts";
import type { AccessServices } from "./services.ts";

const KEY = "nodes";
const DAY_MS = 86_400_000;
/** A sweep that a replica did not finish is begun again after this long at most. */
const RETRY_MS = 10 * 60_000;
const NODES_AT_ONCE = 8;

/** Renews this replica's certificate and the nodes' once two thirds of their life have passed, until `signal`. */
export function keepRenewing(services: AccessServices, signal: AbortSignal): void {
  const sweepMs = Math.min(DAY_MS, services.certificateLifetimeMs / 12);
  const retryMs = Math.min(RETRY_MS, sweepMs);
  repeat(retryMs, signal, services.logger, "renew its certificate", () => renewOwn(services));
  repeat(retryMs, signal, services.logger, "renew the nodes' certificates", () =>
    sweepIfDue(services, { sweepMs, retryMs }, signal),
  );
}

async function renewOwn({ ca, credentials, certificateLifetimeMs: lifetimeMs }: AccessServices): Promise<void> {
  const own = describeCertificate(credentials.current.certificatePem);
  if (own.identity && isDueForRenewal(own))
    credentials.replace(await issueCredentials(ca, own.identity, { lifetimeMs }));
}

/**
 * Renews the nodes' certificates if a sweep is due. The schedule is stored, so that only one replica sweeps, and an
 * embedded coordinator does not sweep at every start.
 */
async function sweepIfDue(
  services: AccessServices,
  { sweepMs, retryMs }: { readonly sweepMs: number; readonly retryMs: number },
  signal: AbortSignal,
): Promise<void> {
  const plans = await services.store.plans.list();
  if (plans.length === 0) return;
  const schedule = services.store.records("renewal", RenewalScheduleSchema);
  const claim = randomUUID();
  const after = (ms: number): bigint => BigInt(Math.round(Date.now() + ms));
  const claimed = await schedule.update(KEY, (stored) => {
    const waiting = stored.nextUnixMs > after(0) && stored.nextUnixMs <= after(sweepMs);
    return waiting ? undefined : { ...stored, claim, nextUnixMs: after(retryMs) };
  });
  if (claimed.claim !== claim) return;
  for (const { name } of plans) {
    const { nodes } = await endpointsOf(services, name);
    await pLimit(NODES_AT_ONCE).map(nodes, (node) => (signal.aborted ? undefined : renewIfDue(services, name, node)));
  }
  if (!signal.aborted) await schedule.put(KEY, { claim, nextUnixMs: after(sweepMs) });
}

async function renewIfDue(services: AccessServices, plan: string, node: Endpoint): Promise<void> {
  const peer = await services.pool.probe(node).catch(() => undefined); // the observer reports a node that is down
  if (!peer?.ours || peer.identity?.name !== node.id || !isDueForRenewal(peer)) return;
  try {
    const notAfter = await renewAgent(services, plan, node, false);
    services.logger.info({ plan, node: node.name, notAfter }, "renewed a node's certificate");
  } catch (caught) {
    services.logger.warn({ plan, node: node.name }, `could not renew a node's certificate: ${messageOf(caught)}`);
  }
}
