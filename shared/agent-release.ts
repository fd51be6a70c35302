import { digestOf, hexOf } from "./blobs/digest.ts";

/** Where deploy/install-agent.sh keeps the agent on a node, unless `agent.folder` chose another. */
export const AGENT_FOLDER = "/opt/kkctl";

/** A release's files by name, with their digests, as `sha256sum --check` reads them. */
export function formatSums(digests: Readonly<Record<string, string>>): string {
  const entries = Object.entries(digests).sort(([a], [b]) => (a < b ? -1 : 1));
  return entries.map(([name, digest]) => `${hexOf(digest)}  ${name}\n`).join("");
}

/** The name of a release's folder. deploy/install-agent.sh derives the same. */
export function releaseIdOf(digests: Readonly<Record<string, string>>): string {
  return hexOf(digestOf(formatSums(digests))).slice(0, 16);
}

/** The glibc that this Node.js was built for, and the one that it runs on. */
export function glibcVersions(): { readonly built?: string; readonly running?: string } {
  Object.assign(process.report, { excludeNetwork: true }); // or it looks up the name of every socket's peer
  const { header } = process.report.getReport() as { header: Partial<Record<string, string>> };
  return { built: header.glibcVersionCompiler, running: header.glibcVersionRuntime };
}
