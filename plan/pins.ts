import { KkError, problem } from "../shared/errors.ts";
import type { Problem } from "../shared/gen/kkctl/v1/common_pb.ts";
import type { ValidPlan } from "./plan.ts";

/** The digest that the plan demands of a download, by its publisher's host and path. */
export function pinOf({ spec: { downloads } }: ValidPlan, key: string): string | undefined {
  return Object.hasOwn(downloads.digests, key) ? downloads.digests[key] : undefined;
}

/** Those of a download and its fallbacks that may be used. If any of them is pinned, only the pinned ones may. */
export function permitted<Choice extends { readonly key: string }>(
  plan: ValidPlan,
  choices: readonly Choice[],
): Choice[] {
  const pinned = choices.filter(({ key }) => pinOf(plan, key) !== undefined);
  return pinned.length > 0 ? pinned : [...choices];
}

/** Why the plan does not accept a download with this digest. `from` completes "the copy …". */
export function pinProblems(plan: ValidPlan, key: string, digest: string, from: string): Problem[] {
  const pin = pinOf(plan, key);
  if (pin !== undefined) return pin === digest ? [] : [pinMismatch(plan, key, `the copy ${from} has ${digest}`)];
  if (!plan.spec.downloads.pinnedOnly) return [];
  return [
    problem({
      code: "download-unpinned",
      message: `${key} has no digest in the plan`,
      remedy: `Check this against a source that you trust, and add it to downloads.digests: \`${key}: ${digest}\``,
      source: plan.locate("downloads", "pinnedOnly"),
    }),
  ];
}

export function requirePinned(plan: ValidPlan, key: string, digest: string, from: string): void {
  const problems = pinProblems(plan, key, digest, from);
  if (problems.length > 0) throw new KkError(problems);
}

export function pinMismatch(plan: ValidPlan, key: string, found: string): Problem {
  return problem({
    code: "digest-mismatch",
    message: `the plan pins ${key} to ${pinOf(plan, key)}, and ${found}`,
    remedy: "Check the pin against the publisher's checksum. If it is right, do not trust this copy: replace it.",
    source: plan.locate("downloads", "digests", key),
  });
}

/** For a `catch` that passes over a download which cannot be had. One that differs from its pin is never passed over. */
export function unlessMismatch(caught: unknown): undefined {
  if (caught instanceof KkError && caught.code === "digest-mismatch") throw caught;
  return undefined;
}
