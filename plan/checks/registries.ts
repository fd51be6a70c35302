import { createPrivateKey, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Report } from "../mistakes.ts";
import { registryNode } from "../model/nodes.ts";
import {
  entryFor,
  isPlain,
  mirrorKey,
  ownAddresses,
  type RegistryEntry,
  registryEntries,
  registryEntry,
} from "../model/registries.ts";
import type { Spec } from "../schema/document.ts";
import { each, eachEntry, eachRepeat } from "./check.ts";

type FieldReport = (field: string, message: string, remedy: string) => void;

const TLS_FIELDS = ["skipVerify", "ca", "clientCert", "clientKey"] as const;
const PAIRS = [
  ["username", "password"],
  ["password", "username"],
  ["clientCert", "clientKey"],
  ["clientKey", "clientCert"],
] as const;

export function registrySettingsAgree(spec: Spec, report: Report): void {
  eachEntry(spec.registries, (settings, key) => {
    const at: FieldReport = (field, ...advice) => report(["registries", key, field], ...advice);
    each([checkTransport, checkLogin, checkPem], (check) => check(registryEntry(key, settings), at));
  });
}

export function uniqueRegistries(spec: Spec, report: Report): void {
  const entries = registryEntries(spec);
  eachRepeat(
    entries,
    ({ host }) => formatHostPort(host),
    ({ key }, _, first) =>
      report(["registries", key], `${key} and ${entries[first]?.key} are one registry`, "Merge them."),
  );
  eachRepeat(
    entries,
    ({ host, settings }) => settings.address && host.host,
    ({ key, settings }, _, first) => {
      if (settings.address === entries[first]?.settings.address) return;
      const message = `${key} and ${entries[first]?.key} give one name two addresses`;
      report(["registries", key, "address"], message, "Give both the same address: /etc/hosts knows no ports.");
    },
  );
}

export function oneSchemePerHost(spec: Spec, report: Report): void {
  const entries = registryEntries(spec);
  const uses = ownAddresses(spec);
  each(uses, ({ address, path }) => {
    const name = formatHostPort(address);
    const entry = entryFor(entries, address);
    const plainElsewhere = uses.some((use) => formatHostPort(use.address) === name && use.address.scheme === "http");
    const secure = entry?.host.scheme === "https" || TLS_FIELDS.some((field) => entry?.settings[field]);
    if (address.scheme === "https" ? plainElsewhere || (entry && isPlain(entry)) : address.scheme && secure) {
      report(path, `${name} is HTTPS in one place and plain HTTP in another`, "Use one scheme for each host and port.");
    }
  });
}

export function mirrorKeysNameRegistries({ mirrors }: Spec, report: Report): void {
  const keys = Object.keys(mirrors);
  eachRepeat(keys, mirrorKey, (key, _, first) =>
    report(["mirrors", key], `${key} and ${keys[first]} are one registry`, "Merge the two lists."),
  );
}

export function renamingHasRegistry({ images }: Spec, report: Report): void {
  const { registry, namespace, rewrite, readOnly } = images;
  const given = { namespace: namespace !== undefined, rewrite: Object.keys(rewrite).length > 0, readOnly };
  for (const [field] of Object.entries(given).filter(([, isSet]) => isSet && !registry)) {
    report(["images", field], `images.${field} needs images.registry`, "Say which registry has the images.");
  }
  if (registry && !/[.:]|^localhost$/.test(formatHostPort(registry))) {
    const message = `an image under "${registry.host}" would be pulled from Docker Hub`;
    report(["images", "registry"], message, "Give the registry's full name, or its port.");
  }
  for (const key of Object.keys(rewrite).filter((prefix) => !/^([^/]*[.:]|localhost(\/|$))/.test(prefix))) {
    const remedy = `Start it with the image's registry, such as docker.io/${key}.`;
    report(["images", "rewrite", key], `the prefix "${key}" matches no image`, remedy);
  }
}

export function readOnlyRegistryIsForeign(spec: Spec, report: Report): void {
  if (!spec.images.readOnly) return;
  const at = ["images", "readOnly"];
  if (spec.images.namespace !== undefined) {
    report(at, "only images.rewrite names images in a read-only registry", "Take images.namespace out.");
  }
  if (registryNode(spec))
    report(at, "the plan runs this registry itself", "Take this field or the role `registry` out.");
}

function checkTransport(entry: RegistryEntry, report: FieldReport): void {
  const { key, host, settings } = entry;
  for (const field of TLS_FIELDS.filter((name) => isPlain(entry) && settings[name])) {
    report(field, `${key} is plain HTTP, so ${field} has no meaning`, `Remove ${field}, or use HTTPS.`);
  }
  if (settings.plainHTTP && host.scheme === "https") {
    report("plainHTTP", `${key} is both HTTPS and plain HTTP`, "Leave the scheme out.");
  }
  if (settings.skipVerify && settings.ca) {
    report("skipVerify", `with skipVerify, the CA of ${key} would not be checked`, "Keep one of the two.");
  }
  if (settings.address && isIP(host.host)) {
    report("address", `${key} is an IP address already`, "Remove address, or give the registry a name.");
  }
}

function checkLogin({ key, settings }: RegistryEntry, report: FieldReport): void {
  for (const [given, missing] of PAIRS.filter(([one, other]) => settings[one] && !settings[other])) {
    report(given, `${key} has a ${given} but no ${missing}`, `Add ${missing}.`);
  }
  if (settings.identityToken && settings.username) {
    report("identityToken", `${key} has two kinds of login`, "Keep identityToken, or username and password.");
  }
}

/** Checks the certificates and the key. A field that names a file or a variable is checked once that has been read. */
function checkPem({ key, settings }: RegistryEntry, report: FieldReport): void {
  const parse = <Value>(
    field: "ca" | "clientCert" | "clientKey",
    what: string,
    read: (pem: string) => Value,
  ): Value | undefined => {
    const pem = settings[field];
    try {
      return typeof pem === "string" ? read(pem) : undefined;
    } catch {
      report(field, `the ${field} of ${key} is not ${what}`, "Give PEM text, or {file: PATH}.");
      return undefined;
    }
  };
  parse("ca", "a certificate", (pem) => new X509Certificate(pem));
  const certificate = parse("clientCert", "a certificate", (pem) => new X509Certificate(pem));
  const privateKey = parse("clientKey", "an unencrypted private key", createPrivateKey);
  if (certificate && privateKey && !certificate.checkPrivateKey(privateKey)) {
    report("clientKey", `the clientKey of ${key} does not belong to its clientCert`, "Give a matching pair.");
  }
}
