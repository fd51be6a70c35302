import * as z from "zod";
import { ANY_REGISTRY } from "../../shared/registry/model.ts";
import { parseImageRef, parseRegistryAddress, parseRepository } from "../../shared/registry/reference.ts";
import { formatHostPort, parseIp } from "../../shared/values/host.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { httpUrl, matching, parsed, text } from "./fields.ts";
import { selector } from "./nodes.ts";

const registryAddress = parsed(parseRegistryAddress);
const image = parsed(parseImageRef);

const registry = z.strictObject({
  address: parsed(parseIp).optional().describe("Resolves the registry's name on every node."),
  plainHTTP: z.boolean().default(false).describe("HTTP with no TLS."),
  skipVerify: z.boolean().default(false).describe("HTTPS with any certificate."),
  ca: text.optional().describe("A CA certificate to trust, as PEM."),
  clientCert: text.optional().describe("A certificate to present, as PEM."),
  clientKey: text.optional().describe("Its private key, as PEM."),
  username: text.optional().describe("For a basic or a token login."),
  password: text.optional().describe("It goes only to this host and its token service."),
  identityToken: text.optional().describe("An OAuth2 refresh token, in place of a user name and password."),
});

const proxyException = matching(
  /^(?!.*:\/\/)[\w.:/*[\]-]+$/,
  "a host, domain or IP range",
  "Give one in each item, such as .example.com or 10.0.0.0/8.",
);

const prepull = z.strictObject({ image, select: selector.optional() });

const images = z.strictObject({
  registry: registryAddress.optional().describe("Renames every image to REGISTRY/<source path>."),
  namespace: parsed(parseRepository).optional().describe("Flattens names to REGISTRY/NAMESPACE/<last segment>."),
  rewrite: z
    .record(key(parseRegistryAddress), parsed(parseRepository))
    .default({})
    .describe("Source prefixes to paths under REGISTRY."),
  readOnly: z
    .boolean()
    .default(false)
    .describe("REGISTRY is someone else's: only what `rewrite` matches is renamed, and nothing is pushed to it."),
  prepull: z
    .array(z.union([image.transform((ref): z.output<typeof prepull> => ({ image: ref })), prepull]))
    .default([])
    .describe("Pulled on the nodes."),
  extra: z.array(image).default([]).describe("Bundled and pushed only."),
});

export const registrySettings = {
  registries: z
    .record(key(checkHostOnly), registry)
    .default({})
    .describe("How to reach a host, as a mirror or in its own right."),
  mirrors: z
    .record(
      key((typed) => typed === ANY_REGISTRY || checkHostOnly(typed)),
      z.array(registryAddress),
    )
    .default({})
    .describe('Where pulls for a registry go first, in order. `"*"` serves registries with no entry of their own.'),
  images: images.prefault({}),
  offline: z.boolean().default(false).describe("No node ever falls back to an upstream."),
  proxy: z
    .strictObject({
      http: httpUrl.optional(),
      https: httpUrl.optional(),
      noProxy: z.array(proxyException).default([]).describe("Besides the nodes and the cluster's own addresses."),
    })
    .optional(),
};

/** A schema for a mapping's key. The key is checked but stays as it was typed, so that its line can be found. */
function key(check: (text: string) => void): z.ZodType<string, string> {
  return parsed((typed) => {
    check(typed);
    return typed;
  });
}

function checkHostOnly(typed: string): void {
  const address = parseRegistryAddress(typed);
  if (address.path === "") return;
  throw new InvalidValue(`"${typed}" has a path, but this setting is for a host`, `Write ${formatHostPort(address)}.`);
}
