import type { Draft, Surroundings } from "./draft.ts";
import type { Field } from "./field.ts";

/**
 * Imports an OS for which KubeKey carried packages in an ISO. kkctl gathers them from that OS's repositories instead.
 */
export function importDistribution(
  os: string,
  version: string,
  from: Field,
  { runs }: Surroundings,
  draft: Draft,
): void {
  const listed = (draft.get("bundle.distributions") ?? []) as readonly { os: string; version: string }[];
  if (runs?.({ os, version })) {
    if (!listed.some((one) => one.os === os && one.version === version)) {
      draft.add("bundle.distributions", { os, version }, from);
    }
    draft.note(
      from,
      `gives a bundle the packages that the plan needs, from this machine's repositories and not the ISO`,
    );
  } else {
    const remedy = `export on ${os} ${version}, or list its repositories in bundle.distributions`;
    draft.differs(from, `gives a bundle no OS packages, as kkctl reads no ISO; ${remedy}`);
  }
}
