import { z } from "zod";
import { parseImageRef, parseRegistryAddress, parseRepository } from "../../../shared/registry/reference.ts";
import { parseIp } from "../../../shared/values/host.ts";
import { httpUrl, parsed, text } from "./fields.ts";
import { selector } from "./nodes.ts";

const registryAddress = parsed(parseRegistryAddress);
const image = parsed(parseImageRef);

const registry = z.strictObject({
  address: parsed(parseIp).optional().describe("Resolves the registry's name on every node."),
  plainHTTP: z.boolean().default(false),
  skipVerify: z.boolean().default(false).describe("HTTPS with any certificate."),
  ca: text.optional().describe("A CA certificate to trust, as PEM."),
  clientCert: text.optional(),
  clientKey: text.optional(),
  username: text.optional(),
  password: text.optional(),
  identityToken: text.optional().describe("An OAuth2 refresh token, in place of a user name and password."),
});

const prepull = z.strictObject({ image, select: selector.optional() });

const images = z.strictObject({
  registry: registryAddress.optional().describe("Renames every image to REGISTRY/<source path>."),
  namespace: parsed(parseRepository).optional().describe("Flattens names to REGISTRY/NAMESPACE/<last segment>."),
  rewrite: z
    .record(z.string(), parsed(parseRepository))
    .default({})
    .describe("Source prefixes to paths under REGISTRY."),
  prepull: z
    .array(z.union([image.transform((ref): z.output<typeof prepull> => ({ image: ref })), prepull]))
    .default([])
    .describe("Pulled on the nodes."),
  extra: z.array(image).default([]).describe("Bundled and pushed only."),
});

export const registrySettings = {
  registries: z
    .record(z.string(), registry)
    .default({})
    .describe("How to reach a host, as a mirror or in its own right."),
  mirrors: z
    .record(z.string(), z.array(registryAddress))
    .default({})
    .describe('Where pulls for a registry go first, in order. `"*"` serves registries with no entry of their own.'),
  images: images.prefault({}),
  offline: z.boolean().default(false).describe("No node ever falls back to an upstream."),
  proxy: z
    .strictObject({ http: httpUrl.optional(), https: httpUrl.optional(), noProxy: z.array(z.string()).default([]) })
    .optional(),
};
