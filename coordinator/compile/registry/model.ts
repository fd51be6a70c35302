import { create } from "@bufbuild/protobuf";
import { RegistryEndpointSchema } from "../../../shared/gen/kkctl/v1/registry_pb.ts";
import { authorityOf, type KnownHost, type Mirror, type RegistryModel } from "../../../shared/registry/model.ts";
import type { RegistryAddress } from "../../../shared/registry/reference.ts";
import { formatHostPort, type HostPort } from "../../../shared/values/host.ts";
import type { Plan } from "../../plan/plan.ts";
import { type Text, textOf } from "../../plan/schema/fields.ts";
import { entryFor, isPlain, mirrorKey, ownAddresses, registryEntries } from "./entries.ts";

/** An entry for one of these holds a login for exports; it does not put the registry inside an offline site. */
const PUBLIC_REGISTRIES = ["docker.io", "registry.k8s.io", "k8s.gcr.io", "quay.io", "ghcr.io", "gcr.io"];

export function registryModel(plan: Plan, readText: (value: Text) => string = textOf): RegistryModel {
  const read = (value: Text | undefined): string => (value === undefined ? "" : readText(value));
  const { mirrors, images, offline } = plan.spec;
  const entries = registryEntries(plan.spec);
  const own = ownAddresses(plan.spec).map(({ address }) => address);
  // containerd has rules of its own for loopback, which differ by version, so those hosts are spelled out too.
  const pulledFrom = images.prepull
    .map(({ image }): RegistryAddress => ({ ...image.registry, path: "" }))
    .filter((address) => isLoopback(address) || entryFor(entries, address));
  const addresses = [...entries.map(({ host }) => host), ...own, ...pulledFrom];

  const describe = (address: RegistryAddress): KnownHost => {
    const entry = entryFor(entries, address);
    const uses = own.filter((other) => formatHostPort(other) === formatHostPort(address));
    const plainHttp = (entry !== undefined && isPlain(entry)) || uses.some(({ scheme }) => scheme === "http");
    const { skipVerify, ca, clientCert, clientKey, username, password, identityToken } = entry?.settings ?? {};
    return {
      host: { host: address.host, port: address.port },
      endpoint: create(RegistryEndpointSchema, {
        authority: authorityOf(address),
        plainHttp,
        skipVerify,
        ca: read(ca),
        clientCert: read(clientCert),
        clientKey: read(clientKey),
        username: read(username),
        password: read(password),
        identityToken: read(identityToken),
      }),
      entry: entry && { key: entry.key, source: plan.locate("registries", entry.key) },
      own: uses.length > 0,
      onSite: uses.length > 0 || entry?.settings.address !== undefined || !PUBLIC_REGISTRIES.includes(address.host),
    };
  };

  return {
    offline,
    hosts: new Map(addresses.map((address) => [formatHostPort(address), describe(address)])),
    mirrors: new Map(
      Object.entries(mirrors).map(([key, list]) => [
        mirrorKey(key),
        list.map((address, index): Mirror => ({ address, source: plan.locate("mirrors", key, index) })),
      ]),
    ),
  };
}

function isLoopback({ host }: HostPort): boolean {
  return host === "localhost" || host === "::1" || /^127(\.\d+){3}$/.test(host);
}
