/** What a plan or an imported file may hold. A plan of 10,000 nodes stays well below each. */
export const LIMITS = {
  bytes: 16 * 1024 * 1024,
  depth: 64,
  /** Words, punctuation and runs of white space. A node takes about 70. */
  tokens: 2_000_000,
  /** Keys and values, with aliases expanded. */
  values: 1_000_000,
  /** Hosts that all ranges such as `node[1:10]` stand for. */
  rangeHosts: 50_000,
  /** Problems reported for one file. */
  problems: 200,
} as const;

/** KubeKey's `node[1:10]`. */
export interface HostRange {
  readonly prefix: string;
  /** As written, with any zeros before it. */
  readonly from: string;
  readonly count: number;
  readonly suffix: string;
}

export const TOO_MANY_HOSTS = [`ranges stand for more than ${LIMITS.rangeHosts} hosts`, "Check the numbers."] as const;

export function hostRangeOf(text: string): HostRange | undefined {
  const [, prefix, from = "", to = "", suffix = ""] = /^([^[]*)\[(\d+):(\d+)\](.*)$/.exec(text) ?? [];
  return prefix === undefined ? undefined : { prefix, from, count: Number(to) - Number(from) + 1, suffix };
}
