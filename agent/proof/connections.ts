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
import { memoised } from "../../shared/collections.ts";
import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { HttpClient, type Route } from "../../shared/http/http-client.ts";
import { type RegistryClientOptions, routeTo } from "../../shared/registry/client.ts";
import { originOf } from "../../shared/registry/model.ts";
import { withoutBrackets } from "../../shared/values/host.ts";
import type { ReadHost } from "../host/host.ts";
import { ProbeFault } from "./fault.ts";

const CONNECT_MS = 5000;

/** Where Go programs look for the system's CAs. The first that exists counts. */
const SYSTEM_ROOTS = [
  "/etc/ssl/certs/ca-certificates.crt",
  "/etc/pki/tls/certs/ca-bundle.crt",
  "/etc/ssl/ca-bundle.pem",
  "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
  "/etc/ssl/cert.pem",
];

/** An HTTP client for one registry endpoint, with that endpoint's TLS settings. */
export interface Connection {
  readonly endpoint: RegistryEndpoint;
  readonly http: HttpClient;
  /** Why the host's name does not resolve, if so. It is looked up at first use: a pull may never reach this host. */
  unresolved(): Promise<ProbeFault | undefined>;
  proxyTo(url: URL): URL | undefined;
}

/** The connections of one call. They reach registries as this node's containerd would: with its resolver and CAs. */
export class Connections {
  readonly #host: ReadHost;
  readonly #options: RegistryClientOptions;
  readonly #opened = new Map<string, Promise<Connection>>();
  /** Hosts with the same settings share one, since parsing the system's CAs takes longer than the rest of a probe. */
  readonly #contexts = new Map<string, SecureContext>();
  #roots: Promise<string> | undefined;

  constructor(host: ReadHost, options: RegistryClientOptions) {
    this.#host = host;
    this.#options = options;
  }

  to(endpoint: RegistryEndpoint, maxVersion: SecureVersion = "TLSv1.3"): Promise<Connection> {
    return memoised(this.#opened, JSON.stringify([endpoint, maxVersion]), () => this.#connect(endpoint, maxVersion));
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#opened.values()].map(async (opening) => (await opening).http.close()));
  }

  async #connect(endpoint: RegistryEndpoint, maxVersion: SecureVersion): Promise<Connection> {
    const { clientCert, clientKey, ca, plainHttp } = endpoint;
    this.#roots ??= systemRoots(this.#host);
    const options = {
      ca: [await this.#roots, ca].filter(Boolean),
      cert: clientCert || undefined,
      key: clientKey || undefined,
      maxVersion,
    };
    // A client certificate that cannot be loaded is reported even if the probe never reaches its host.
    const make = clientCert && !plainHttp ? createSecureContext : contextOnDemand;
    const key = JSON.stringify([ca, clientCert, clientKey, plainHttp, maxVersion]);
    const secureContext = memoised(this.#contexts, key, () => make(options));
    const connect = { timeout: CONNECT_MS, secureContext, checkServerIdentity: checkAltNames };
    const route = (to: URL): Route => routeTo(to, endpoint, { ...this.#options, connect });
    const url = new URL(originOf(endpoint));
    const { address, proxy } = route(url);
    const needsLookup = !address && !proxy && !isIP(withoutBrackets(url.hostname));
    let resolution: Promise<ProbeFault | undefined> | undefined;
    return {
      endpoint,
      http: new HttpClient({ route }),
      async unresolved(): Promise<ProbeFault | undefined> {
        if (needsLookup) resolution ??= resolutionFault(url.hostname);
        return resolution;
      },
      proxyTo: (to: URL): URL | undefined => route(to).proxy,
    };
  }
}

async function systemRoots(host: ReadHost): Promise<string> {
  for (const path of SYSTEM_ROOTS) {
    const pem = await host.readText(path);
    if (pem) return pem;
  }
  return "";
}

/** Makes a TLS context on first use. Most routes end in a host that is asked only if every mirror fails. */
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
function resolutionFault(name: string): Promise<ProbeFault | undefined> {
  const fault = (detail: string): ProbeFault => new ProbeFault("registry-unresolved", detail);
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
