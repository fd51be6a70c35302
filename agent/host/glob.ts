import { posix } from "node:path";
import type { Host } from "./host.ts";

/** The paths that a pattern stands for, sorted. A `*` or `?` stays within one name. */
export async function expandGlob(host: Host, pattern: string): Promise<string[]> {
  if (!pattern.includes("*")) return [pattern];
  const escaped = posix.basename(pattern).replace(/[.+^$(){}|\\]/g, "\\$&");
  const name = new RegExp(`^${escaped.replaceAll("?", ".").replaceAll("*", ".*")}$`);
  const folders = await expandGlob(host, posix.dirname(pattern));
  const listings = folders.map(async (folder) =>
    (await host.list(folder)).filter((entry) => name.test(entry)).map((entry) => posix.join(folder, entry)),
  );
  return (await Promise.all(listings)).flat().sort();
}
