import { InvalidValue } from "./invalid-value.ts";

export interface Version {
  readonly major: number;
  readonly minor: number;
  readonly patch: number;
  /** What follows the numbers, with its sign: `+k3s1`, `-rc.1` or nothing. */
  readonly suffix: string;
}

export function parseVersion(text: string): Version {
  const match = /^[vV]?(\d{1,4})\.(\d{1,4})\.(\d{1,4})([-+~][0-9A-Za-z.+~-]+)?$/.exec(text.trim());
  if (!match) {
    const example = /^v?\d+\.\d+$/.test(text) ? `${text}.0` : "v1.34.3";
    throw new InvalidValue(`"${text}" is not a full version`, `Give major, minor and patch, such as ${example}.`);
  }
  return { major: Number(match[1]), minor: Number(match[2]), patch: Number(match[3]), suffix: match[4] ?? "" };
}

/** The version with a leading `v`. */
export function formatVersion(version: Version): string {
  return `v${bareVersion(version)}`;
}

export function bareVersion({ major, minor, patch, suffix }: Version): string {
  return `${major}.${minor}.${patch}${suffix}`;
}

/** Orders versions by their numbers alone, and ignores any suffix. */
export function compareVersions(a: Version, b: Version): number {
  return a.major - b.major || a.minor - b.minor || a.patch - b.patch;
}

export function atLeast(version: Version, major: number, minor: number, patch = 0): boolean {
  return compareVersions(version, { major, minor, patch, suffix: "" }) >= 0;
}
