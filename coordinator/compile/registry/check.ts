import { createPrivateKey, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { FieldPath, Plan } from "../../plan/plan.ts";
import { entryFor, isPlain, mirrorKey, ownAddresses, type RegistryEntry, registryEntries } from "./model.ts";

type Finding = readonly [path: FieldPath, message: string, remedy: string];

const TLS_FIELDS = ["skipVerify", "ca", "clientCert", "clientKey"] as const;

/** Mistakes in `registries`, `mirrors` and `proxy` that no single field shows. */
export function checkRegistries(plan: Plan): Problem[] {
  const entries = registryEntries(plan);
  const findings = [
    ...entries.flatMap((entry, index) => [...checkEntry(entry), ...checkAgainst(entry, entries.slice(0, index))]),
    ...checkSchemes(plan, entries),
    ...checkMirrorKeys(plan),
    ...checkNoProxy(plan),
  ];
  return findings.map(([path, message, remedy]) =>
    problem({ code: "plan-invalid", message, remedy, source: plan.locate(...path) }),
  );
}

function* checkEntry(entry: RegistryEntry): Iterable<Finding> {
  const { key, host, settings } = entry;
  const at = (field: string): FieldPath => ["registries", key, field];
  for (const field of TLS_FIELDS.filter((name) => isPlain(entry) && settings[name])) {
    yield [at(field), `${key} is plain HTTP, so ${field} has no meaning`, `Remove ${field}, or use HTTPS.`];
  }
  if (settings.plainHTTP && host.scheme === "https") {
    yield [at("plainHTTP"), `${key} is both HTTPS and plain HTTP`, "Leave the scheme out."];
  }
  if (settings.skipVerify && settings.ca) {
    yield [at("skipVerify"), `with skipVerify, the CA of ${key} would not be checked`, "Keep one of the two."];
  }
  for (const [one, other] of [["username", "password"] as const, ["clientCert", "clientKey"] as const]) {
    if (!settings[one] === !settings[other]) continue;
    const [given, missing] = settings[one] ? [one, other] : [other, one];
    yield [at(given), `${key} has a ${given} but no ${missing}`, `Add ${missing}.`];
  }
  if (settings.identityToken && settings.username) {
    yield [at("identityToken"), `${key} has two kinds of login`, "Keep identityToken, or username and password."];
  }
  if (settings.address && isIP(host.host)) {
    yield [at("address"), `${key} is an IP address already`, "Remove address, or give the registry a name."];
  }
  yield* checkPem(entry);
}

function* checkPem({ key, settings: { ca, clientCert, clientKey } }: RegistryEntry): Iterable<Finding> {
  const remedy = "Give PEM text, or {file: PATH}.";
  const certificate = typeof clientCert === "string" ? attempt(() => new X509Certificate(clientCert)) : null;
  const privateKey = typeof clientKey === "string" ? attempt(() => createPrivateKey(clientKey)) : null;
  if (typeof ca === "string" && !attempt(() => new X509Certificate(ca))) {
    yield [["registries", key, "ca"], `the ca of ${key} is not a certificate`, remedy];
  }
  if (certificate === undefined) {
    yield [["registries", key, "clientCert"], `the clientCert of ${key} is not a certificate`, remedy];
  }
  if (privateKey === undefined) {
    yield [["registries", key, "clientKey"], `the clientKey of ${key} is not an unencrypted private key`, remedy];
  }
  if (certificate && privateKey && !certificate.checkPrivateKey(privateKey)) {
    yield [
      ["registries", key, "clientKey"],
      `the clientKey of ${key} is not its clientCert's`,
      "Give a matching pair.",
    ];
  }
}

function* checkAgainst({ key, host, settings }: RegistryEntry, earlier: readonly RegistryEntry[]): Iterable<Finding> {
  const sameName = earlier.filter((other) => other.host.host === host.host);
  const twin = sameName.find((other) => other.host.port === host.port);
  if (twin) yield [["registries", key], `${key} and ${twin.key} are one registry`, "Merge the two entries."];
  const rival = sameName.find(({ settings: { address } }) => address && address !== (settings.address ?? address));
  if (rival) {
    const remedy = "Give both the same address: /etc/hosts knows no ports.";
    yield [["registries", key, "address"], `${key} and ${rival.key} give one name two addresses`, remedy];
  }
}

function* checkSchemes(plan: Plan, entries: readonly RegistryEntry[]): Iterable<Finding> {
  const uses = ownAddresses(plan);
  for (const { address, path } of uses) {
    const name = formatHostPort(address);
    const entry = entryFor(entries, address);
    const plainElsewhere = uses.some((use) => formatHostPort(use.address) === name && use.address.scheme === "http");
    const secure = entry?.host.scheme === "https" || TLS_FIELDS.some((field) => entry?.settings[field]);
    if (address.scheme === "https" ? plainElsewhere || (entry && isPlain(entry)) : address.scheme && secure) {
      yield [path, `${name} is HTTPS in one place and plain HTTP in another`, "Use one scheme for each host and port."];
    }
  }
}

function* checkMirrorKeys({ spec }: Plan): Iterable<Finding> {
  const keys = Object.keys(spec.mirrors);
  for (const key of keys) {
    const first = keys.find((other) => mirrorKey(other) === mirrorKey(key));
    if (first !== key) yield [["mirrors", key], `${key} and ${first} are one registry`, "Merge the two lists."];
    if (key.includes("://")) {
      const remedy = `Write ${mirrorKey(key)}, and say under registries how to reach it.`;
      yield [["mirrors", key], `${key} has a scheme, which image names never have`, remedy];
    }
  }
}

function* checkNoProxy({ spec }: Plan): Iterable<Finding> {
  for (const [index, entry] of (spec.proxy?.noProxy ?? []).entries()) {
    if (/^[\w.:/*[\]-]+$/.test(entry) && !entry.includes("://")) continue;
    const message = `${JSON.stringify(entry)} is not a host, domain or IP range`;
    yield [["proxy", "noProxy", index], message, "Give one in each item, such as .example.com or 10.0.0.0/8."];
  }
}

function attempt<Value>(parse: () => Value): Value | undefined {
  try {
    return parse();
  } catch {
    return undefined;
  }
}
