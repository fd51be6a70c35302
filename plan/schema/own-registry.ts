import * as z from "zod";
import { parseIp } from "../../shared/values/host.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { absolutePath, parsed, text } from "./fields.ts";

const issuer = z.strictObject({
  cert: text.describe("The CA's certificate, followed by those of any CAs above it."),
  key: text.describe("The CA's private key, RSA or ECDSA. It is sent to the registry's nodes."),
});

export const ownRegistry = z.strictObject({
  type: z
    .enum(["distribution", "harbor"])
    .default("distribution")
    .describe(
      "CNCF distribution, or Harbor from its offline installer. A Harbor that is there already is used as it is.",
    ),
  version: parsed(parseVersion).optional().describe("The default is v2.8.3 of distribution, or v2.14.4 of Harbor."),
  composeVersion: parsed(parseVersion).optional().describe("Of the Compose that runs Harbor. The default is v2.26.1."),
  dataDir: absolutePath.prefault("/var/lib/kkctl-registry").describe("Where it keeps its images."),
  anonymous: z
    .boolean()
    .default(false)
    .describe(
      "Pulls need no login. distribution then takes pushes with none too, and Harbor's projects are made public.",
    ),
  adminPassword: text
    .optional()
    .describe("The password of Harbor's `admin`, with which kkctl pushes, if `registries` gives the nodes no login."),
  cert: text.optional().describe("Its certificate chain. The default is one from a CA that is made on the node."),
  key: text.optional().describe("The certificate's private key."),
  issuer: issuer
    .optional()
    .describe("A CA of yours that signs its certificate, in place of one that is made on the node."),
  address: parsed(parseIp)
    .optional()
    .describe("A free address on the subnet of the registry's nodes, which keepalived gives to one that serves."),
});
