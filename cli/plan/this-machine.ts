import { readFileSync } from "node:fs";

/** Whether this machine runs a distribution. The version `9` also means 9.4. */
export function runsHere({ os, version }: { os: string; version: string }): boolean {
  const release = osRelease();
  const field = (name: string): string => new RegExp(`^${name}="?([^"\\n]*)`, "m").exec(release)?.[1] ?? "";
  return field("ID") === os && `${field("VERSION_ID")}.`.startsWith(`${version}.`);
}

function osRelease(): string {
  try {
    return readFileSync("/etc/os-release", "utf8");
  } catch {
    return "";
  }
}
