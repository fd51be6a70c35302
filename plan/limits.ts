/** What a plan or an imported file may hold. A plan of 10,000 nodes stays well below each. */
export const LIMITS = {
  bytes: 16 * 1024 * 1024,
  depth: 64,
  /** Words, punctuation and runs of white space. A node takes about 70. */
  tokens: 2_000_000,
  /** Keys and values, with aliases expanded. */
  values: 1_000_000,
  /** The hosts that a file's ranges, such as `node[1:10]`, stand for in all. */
  rangeHosts: 50_000,
  /** Problems reported for one file. */
  problems: 200,
} as const;

/** A range of host names, such as KubeKey's `node[1:10]`. */
export interface HostRange {
  readonly prefix: string;
  /** The first number as it was written, with any leading zeros. */
  readonly from: string;
  readonly count: number;
  readonly suffix: string;
}

export const TOO_MANY_HOSTS = [`ranges stand for more than ${LIMITS.rangeHosts} hosts`, "Check the numbers."] as const;

export function hostRangeOf(text: string): HostRange | undefined {
  const [, prefix, from = "", to = "", suffix = ""] = /^([^[]*)\[(\d+):(\d+)\](.*)$/.exec(text) ?? [];
  return prefix === undefined ? undefined : { prefix, from, count: Number(to) - Number(from) + 1, suffix };
}
