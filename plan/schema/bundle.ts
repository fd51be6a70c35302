import * as z from "zod";
import { ARCHES } from "../../shared/values/arch.ts";
import { httpUrl, localPath, matching, text } from "./fields.ts";

const word = matching(/^[\w./+-]+$/, "a suite or component", "Write one such as trixie or main.");

const repository = z.strictObject({
  url: httpUrl.describe("For dnf, it may hold $releasever and $basearch."),
  suites: z.array(word).default([]).describe("For apt. With none, the repository is a flat one."),
  components: z.array(word).default(["main"]).describe("For apt."),
  architectures: z.array(z.enum(ARCHES)).optional().describe("If it does not serve them all."),
  keyring: localPath.optional().describe("The path of the OpenPGP key that signs it."),
  trusted: z.boolean().default(false).describe("Takes its packages with no signature."),
});
export type PackageRepository = z.output<typeof repository>;

const distribution = z.strictObject({
  os: matching(/^[a-z0-9][a-z0-9._-]*$/i, "an os-release ID", "Write one such as ubuntu or rocky.").describe(
    "ID in /etc/os-release.",
  ),
  version: matching(/^\w[\w.-]*$/, "an os-release VERSION_ID", "Write one such as 24.04 or 9.").describe(
    "VERSION_ID in /etc/os-release. `9` also serves 9.4.",
  ),
  manager: z.enum(["apt", "dnf"]).optional().describe("The default is apt for Debian and Ubuntu, else dnf."),
  repositories: z
    .array(repository)
    .default([])
    .describe("The default is those of the exporting machine, if it runs this distribution."),
});
export type OsDistribution = z.output<typeof distribution>;

export const bundle = z.strictObject({
  architectures: z
    .array(z.enum(ARCHES))
    .min(1)
    .optional()
    .describe("The default is those that the nodes name, and amd64 for a node that names none."),
  distributions: z.array(distribution).default([]).describe("Whose OS packages a bundle carries."),
  nodeRepositories: z
    .boolean()
    .default(false)
    .describe("The nodes reach package repositories inside, so a bundle need not carry their packages."),
  publicKey: text.optional().describe("Bundles must be signed with this key's private half."),
});

export function managerOf({ os, manager }: OsDistribution): "apt" | "dnf" {
  return manager ?? (os === "debian" || os === "ubuntu" ? "apt" : "dnf");
}
