import { create } from "@bufbuild/protobuf";
import { endpointOf } from "../../plan/model/cluster.ts";
import { registryEntries } from "../../plan/model/registries.ts";
import {
  type RegistryEndpoint,
  type RegistryNetwork,
  RegistryNetworkSchema,
} from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { proxyFor } from "../../shared/http/proxy.ts";
import { authorityOf, originOf } from "../../shared/registry/model.ts";
import { formatCidr } from "../../shared/values/cidr.ts";
import type { Plan } from "../core/plan.ts";
import type { Resolved } from "../core/target.ts";

interface PlanWithAddresses {
  readonly plan: Plan;
  readonly resolved?: Pick<Resolved, "addresses">;
}

/** The registries' entries for /etc/hosts, whose names have no port. */
export function registryHostEntries(plan: Plan): { address: string; name: string }[] {
  const byName = new Map(
    registryEntries(plan.spec).flatMap(({ host, settings: { address } }) =>
      address === undefined ? [] : [[authorityOf({ host: host.host }), address] as const],
    ),
  );
  return [...byName].map(([name, address]) => ({ address, name }));
}

/** The plan's proxy variables, if any. Each comes in both cases, since programs differ in which they read. */
export function proxyEnvironment(planned: PlanWithAddresses): Record<string, string> {
  const { httpProxy, httpsProxy, noProxy } = registryNetwork(planned);
  const variables = { http_proxy: httpProxy, https_proxy: httpsProxy, no_proxy: noProxy.join(",") };
  return Object.fromEntries(
    Object.entries(variables)
      .filter(([, value]) => value !== "")
      .flatMap(([name, value]) => [
        [name.toUpperCase(), value],
        [name, value],
      ]),
  );
}

/** The addresses and proxies through which nodes reach registries. */
export function registryNetwork(planned: PlanWithAddresses): RegistryNetwork {
  const { http, https } = planned.plan.spec.proxy ?? {};
  return create(RegistryNetworkSchema, {
    addresses: Object.fromEntries(registryHostEntries(planned.plan).map(({ name, address }) => [name, address])),
    httpProxy: proxyUrl(http),
    httpsProxy: proxyUrl(https),
    noProxy: http || https ? noProxyList(planned) : [],
  });
}

/**
 * `registryNetwork` for one route. It leaves out the list of all nodes, which would make every step as large as the
 * fleet.
 */
export function networkFor(planned: PlanWithAddresses, route: readonly RegistryEndpoint[]): RegistryNetwork {
  const network = registryNetwork(planned);
  const { proxy } = planned.plan.spec;
  if (!proxy) return network;
  const direct = route.filter((hop) => !proxyFor(new URL(originOf(hop)), { ...proxy, noProxy: network.noProxy }));
  return { ...network, noProxy: [...direct.map(({ authority }) => authority), ...proxy.noProxy] };
}

function proxyUrl(url: URL | undefined): string {
  return url?.href.replace(/\/$/, "") ?? "";
}

function noProxyList({ plan, resolved }: PlanWithAddresses): string[] {
  const { nodes, kubernetes, proxy } = plan.spec;
  const ranges = kubernetes ? [...kubernetes.network.podCIDR, ...kubernetes.network.serviceCIDR] : [];
  const entries = [
    ...["localhost", "127.0.0.1", "::1"],
    ...nodes.flatMap(({ name, address, internalAddress, internalAddressV6 }) => [
      name,
      address,
      internalAddress ?? resolved?.addresses.get(name) ?? address,
      internalAddressV6 ?? address,
    ]),
    ...(kubernetes ? [endpointOf(plan).host, ".svc", `.${kubernetes.domain}`] : []),
    ...ranges.map(formatCidr),
    // A proxy would not know a name that only /etc/hosts resolves.
    ...registryHostEntries(plan).map(({ name }) => name),
    ...(proxy?.noProxy ?? []),
  ];
  return [...new Set(entries)];
}
