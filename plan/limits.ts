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
