import { once } from "node:events";
import { createServer } from "node:http";
import { collectDefaultMetrics, Gauge, Registry } from "prom-client";
import { KkError, messageOf } from "../../shared/errors.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import { describeCertificate } from "../../shared/tls/credentials.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Observer } from "../fleet/observer.ts";
import type { Trust } from "../trust/trust.ts";
import { fleetGauges } from "./fleet-gauges.ts";
import { isReady, unlessStoreIsDown } from "./readiness.ts";

export interface MetricsAddress {
  readonly host: string;
  readonly port: number;
}

type Reply = readonly [status: number, text: string];

/** Serves /metrics, /healthz and /readyz over plain HTTP until `signal` aborts. */
export async function serveMetrics(
  address: MetricsAddress,
  trust: Trust,
  observer: Observer,
  signal: AbortSignal,
): Promise<void> {
  const scrape = scraper(trust, observer);
  const routes = new Map<string, () => Promise<Reply>>([
    ["/metrics", async (): Promise<Reply> => [200, await scrape()]],
    ["/healthz", async (): Promise<Reply> => [200, "ok\n"]],
    ["/readyz", async (): Promise<Reply> => ((await isReady(trust.store)) ? [200, "ok\n"] : [503, "NATS is down\n"])],
  ]);
  const reply = async (method = "", url = ""): Promise<Reply> => {
    if (method !== "GET" && method !== "HEAD") return [405, "use GET\n"];
    return routes.get(url.replace(/\?.*/, ""))?.() ?? [404, `see ${[...routes.keys()].join(", ")}\n`];
  };
  const server = createServer(async ({ method, url }, response) => {
    const [status, text] = await reply(method, url).catch((err: unknown): Reply => {
      trust.logger.warn({ err }, "could not answer a scrape");
      return [500, "see the coordinator's log\n"];
    });
    response.writeHead(status, { "content-type": Registry.PROMETHEUS_CONTENT_TYPE }).end(text);
  });
  await once(server.listen({ ...address, signal }), "listening").catch((caught: unknown) => {
    const message = `cannot serve metrics on ${formatHostPort(address)}: ${messageOf(caught)}`;
    throw new KkError({ code: "unreachable", message, remedy: "Free that port, or change `metrics`." });
  });
  signal.addEventListener("abort", () => server.closeAllConnections());
}

function scraper({ store, activity, ca }: Trust, observer: Observer): () => Promise<string> {
  const register = new Registry();
  collectDefaultMetrics({ register });
  // Gauges that are named as counters, which Prometheus's linter refuses.
  for (const kind of ["handles", "requests", "resources"]) register.removeSingleMetric(`nodejs_active_${kind}_total`);
  const gauge = (name: string, help: string, ...labelNames: string[]): Gauge =>
    new Gauge({ name: `kkctl_${name}`, help, labelNames, registers: [register] });
  gauge("build_info", "The replica's version.", "version").set({ version: PRODUCT_VERSION }, 1);
  const caEnd = describeCertificate(ca.certificatePem).notAfter.getTime() / 1000;
  gauge("ca_expiry_timestamp_seconds", "When the CA of the coordinator and its agents ends.").set(caEnd);
  const storeUp = gauge("store_up", "1 if JetStream answered for this scrape.");

  return async () => {
    const fleet = await unlessStoreIsDown(fleetGauges(store, observer));
    storeUp.set(fleet ? 1 : 0);
    return Registry.merge([register, activity.registry, ...(fleet ? [fleet] : [])]).metrics();
  };
}
