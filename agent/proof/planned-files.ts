import { posix } from "node:path";
import type { Host } from "../host/host.ts";

export type Files = Pick<Host, "readText" | "list">;

/** The node's files as they will be once these, by path, are written. */
export function withPlannedFiles(host: Files, planned: Readonly<Record<string, string>>): Files {
  return {
    readText: async (path) => planned[path] ?? host.readText(path),
    async list(folder) {
      const added = Object.keys(planned).filter((path) => posix.dirname(path) === folder);
      return [...new Set([...(await host.list(folder)), ...added.map((path) => posix.basename(path))])];
    },
  };
}
