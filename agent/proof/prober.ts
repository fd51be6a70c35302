import { lookup } from "node:dns/promises";
import { isIP } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import {
  checkServerIdentity,
  createSecureContext,
  type PeerCertificate,
  type SecureContext,
  type SecureContextOptions,
  type SecureVersion,
} from "node:tls";
import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import type { Fault } from "../../shared/registry/causes.ts";
import { RegistryClient, type RegistryClientOptions } from "../../shared/registry/client.ts";
import { originOf } from "../../shared/registry/model.ts";
import { type ImageDigests, type Outcome, probeHost, probeImage } from "../../shared/registry/probe.ts";
import type { ImageRef } from "../../shared/registry/reference.ts";
import { archOf } from "../../shared/values/arch.ts";
import { withoutBrackets } from "../../shared/values/host.ts";
import type { Host } from "../host/host.ts";

const CONNECT_MS = 5000;
/** A cache that has to ask its own upstream first is slow to answer. */
const ANSWER_MS = 6000;
const HUNG_UP = /closed|ECONNRESET|EPIPE/;

/** Where Go programs look for the system's CAs. The first that exists counts. */
const SYSTEM_ROOTS = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

interface Connection {
  readonly client: RegistryClient;
  readonly unresolved?: Fault;
  ping?: Promise<Outcome>;
}

/** Asks registries as this node's containerd would: with its resolver, its CAs and its architecture. */
export class Prober {
  readonly #host: Host;
  readonly #options: RegistryClientOptions;
  readonly #signal: AbortSignal;
  readonly #connections = new Map<string, Promise<Connection>>();

  constructor(host: Host, options: RegistryClientOptions, signal: AbortSignal) {
    this.#host = host;
    this.#options = options;
    this.#signal = signal;
  }

  /** Whether the host serves the image or, with no image, answers as a registry. */
  async probe(endpoint: RegistryEndpoint, image?: ImageRef, known?: ImageDigests): Promise<Outcome> {
    const first = await this.#ask(endpoint, "TLSv1.3", image, known);
    if (first.cause !== "registry-bad-answer" || endpoint.plainHttp || !HUNG_UP.test(first.detail ?? "")) return first;
    // In TLS 1.3, a refused client certificate looks like any hang-up. In 1.2 the handshake says so.
    const second = await this.#ask(endpoint, "TLSv1.2");
    return second.cause === "registry-client-certificate" ? second : first;
  }

  async #ask(
    endpoint: RegistryEndpoint,
    maxVersion: SecureVersion,
    image?: ImageRef,
    known?: ImageDigests,
  ): Promise<Outcome> {
    const key = JSON.stringify([endpoint, maxVersion]);
    const opening = this.#connections.get(key) ?? this.#connect(endpoint, maxVersion);
    this.#connections.set(key, opening);
    const connection = await opening;
    if (connection.unresolved) return connection.unresolved;
    if (image) return probeImage(connection.client, image, archOf(process.arch) ?? process.arch, this.#signal, known);
    connection.ping ??= probeHost(connection.client, this.#signal);
    return connection.ping;
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#connections.values()].map(async (opening) => (await opening).client.close()));
  }

  async #connect(endpoint: RegistryEndpoint, maxVersion: SecureVersion): Promise<Connection> {
    const { clientCert, clientKey, ca } = endpoint;
    const options = {
      ca: [await this.#roots(), ca].filter(Boolean),
      cert: clientCert || undefined,
      key: clientKey || undefined,
      maxVersion,
    };
    // One context for all connections: parsing the system's CAs takes longer than the rest of a probe.
    const secureContext = endpoint.plainHttp ? contextOnDemand(options) : createSecureContext(options);
    const connect = { timeout: CONNECT_MS, secureContext, checkServerIdentity: checkAltNames };
    const client = new RegistryClient(endpoint, { ...this.#options, readOnly: true, stallMs: ANSWER_MS, connect });
    const url = new URL(originOf(endpoint));
    const { address, proxy } = client.routeTo(url);
    const needsLookup = !address && !proxy && !isIP(withoutBrackets(url.hostname));
    return { client, unresolved: needsLookup ? await resolutionFault(url.hostname) : undefined };
  }

  async #roots(): Promise<string> {
    for (const path of SYSTEM_ROOTS) {
      const pem = await this.#host.readText(path);
      if (pem) return pem;
    }
    return "";
  }
}

/** A plain-HTTP registry needs one only if it sends the probe on to HTTPS, for a token or a blob. */
function contextOnDemand(options: SecureContextOptions): SecureContext {
  let made: SecureContext | undefined;
  return {
    get context(): unknown {
      made ??= createSecureContext(options);
      return made.context;
    },
  };
}

/** A resolver that never answers would otherwise look like a registry that does not. */
function resolutionFault(name: string): Promise<Fault | undefined> {
  const fault = (detail: string): Fault => ({ cause: "registry-unresolved", detail });
  return Promise.race([
    lookup(name).then(
      () => undefined,
      (caught: NodeJS.ErrnoException) => fault(caught.code ?? caught.message),
    ),
    sleep(CONNECT_MS + 1000, fault("the DNS server does not answer"), { ref: false }),
  ]);
}

/** Go never falls back to a certificate's common name, as Node does. */
function checkAltNames(name: string, certificate: PeerCertificate): Error | undefined {
  return checkServerIdentity(name, { ...certificate, subject: { ...certificate.subject, CN: "" } });
}
