import { LIMITS } from "../limits.ts";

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
