import { readFileSync } from "node:fs";
import { isRelease, type OsRelease } from "../../shared/values/os-release.ts";

/** Whether this machine runs a distribution. The version `9` also means 9.4. */
export function runsHere(wanted: OsRelease): boolean {
  const release = osRelease();
  const field = (name: string): string => new RegExp(`^${name}="?([^"\\n]*)`, "m").exec(release)?.[1] ?? "";
  return isRelease({ os: field("ID"), version: field("VERSION_ID") }, wanted);
}

function osRelease(): string {
  try {
    return readFileSync("/etc/os-release", "utf8");
  } catch {
    return "";
  }
}
