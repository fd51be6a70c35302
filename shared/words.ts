/** The first few of what may be a thousand names. */
export function someOf(names: readonly string[], most = 5): string {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}

/** A protobuf enum's constant as people and scripts see it, such as `rolled-back`. */
export function constantLabel(constant = "UNKNOWN"): string {
  return constant.toLowerCase().replaceAll("_", "-");
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The two largest units: `45s`, `3m05s`, `2h10m` or `4d3h`. */
export function formatDuration(ms: number): string {
  const seconds = Math.max(0, Math.round(ms / 1000));
  const [minutes, hours, days] = [Math.floor(seconds / 60), Math.floor(seconds / 3600), Math.floor(seconds / 86_400)];
  const twoDigits = (value: number): string => String(value % 60).padStart(2, "0");
  if (days > 0) return `${days}d${hours % 24}h`;
  if (hours > 0) return `${hours}h${twoDigits(minutes)}m`;
  return minutes > 0 ? `${minutes}m${twoDigits(seconds)}s` : `${seconds}s`;
}

/** RFC 3339 in UTC, or null for the zero that means never. */
export function timestampOf(unixMs: bigint): string | null {
  return unixMs === 0n ? null : new Date(Number(unixMs)).toISOString();
}

/** Orders names with their numbers by value, so that w2 comes before w10. */
export function byName(a: string, b: string): number {
  const [first, second] = [withPaddedNumbers(a), withPaddedNumbers(b)];
  return Number(first > second) - Number(first < second);
}

/** Quotes text as one word for a POSIX shell. */
export function quoted(word: string): string {
  return `'${word.replaceAll("'", "'\\''")}'`;
}

function withPaddedNumbers(name: string): string {
  return name.replace(/\d+/g, (digits) => digits.padStart(10, "0"));
}
