import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeStatus, PlanStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { Cordon } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { constantLabel, counted, formatDuration, someOf, timestampOf } from "../../shared/words.ts";

/** Lists that are older than this may well lack an update, so a count of none is not taken on trust. */
const STALE_LISTS_MS = 7 * 86_400_000;
const MOST_NAMED = 20;
const CORDONS: Partial<Record<Cordon, string>> = {
  [Cordon.BY_RUN]: "by a run",
  [Cordon.DRAINING]: "by `kkctl drain`, which has not finished",
  [Cordon.DRAINED]: "by `kkctl drain`",
  [Cordon.BY_HAND]: "by hand",
};

/** What a table says of a node's upkeep. The cordons that kkctl makes are among its states. */
export function upkeepNotes({ cordon, facts }: NodeStatus): string[] {
  const { rebootReasons = [], securityUpdates: updates } = facts?.upkeep ?? {};
  const age = updates ? Date.now() - Number(updates.listsUnixMs) : 0;
  return [
    ...(updates?.packages.length ? [counted(updates.packages.length, "security update")] : []),
    ...(age > STALE_LISTS_MS ? [`lists ${formatDuration(age)} old`] : []),
    ...(rebootReasons.length > 0 ? ["reboot needed"] : []),
    ...(cordon === Cordon.BY_HAND ? ["cordoned by hand"] : []),
  ];
}

/** A node's upkeep in full. A part is empty if there is nothing to say. */
export function upkeepDetails({ cordon, facts }: NodeStatus): Record<"cordon" | "security" | "reboot", string> {
  const { rebootReasons = [], securityUpdates: updates } = facts?.upkeep ?? {};
  const pending = updates?.packages.length ? `pending for ${someOf(updates.packages, MOST_NAMED)}` : "none pending";
  const known = updates && `${pending}, by the lists of ${timestampOf(updates.listsUnixMs)?.slice(0, 10)}`;
  return {
    cordon: CORDONS[cordon] ?? "",
    security: facts?.upkeep ? (known ?? "not known") : "",
    reboot: rebootReasons.length > 0 ? `needed, as ${rebootReasons.join(", and ")}` : "",
  };
}

/** The same for scripts. Each part is null if it is not known. */
export function upkeepJson({ cordon, facts }: NodeStatus): object {
  const updates = facts?.upkeep?.securityUpdates;
  return {
    cordon: cordon === Cordon.UNSPECIFIED ? null : constantLabel(Cordon[cordon]),
    securityUpdates: updates ? { packages: updates.packages, asOf: timestampOf(updates.listsUnixMs) } : null,
    rebootReasons: facts?.upkeep?.rebootReasons ?? null,
  };
}

/** A cordon that was left half way, in the shape of a problem. A debt has its own, whose remedy lifts the cordon too. */
export function cordonTroubles({ cordon, debt }: NodeStatus): Pick<Problem, "message" | "remedy">[] {
  if (debt || (cordon !== Cordon.BY_RUN && cordon !== Cordon.DRAINING)) return [];
  const remedy = "Unless that is still at work, run its command again, or `kkctl uncordon NODE`.";
  return [{ message: `it was cordoned ${CORDONS[cordon]}`, remedy }];
}

/** How old a cluster's newest backups are, if that is known. `when` puts a time into words. */
export function backupLines(
  { name, backups }: PlanStatus,
  when = (unixMs: bigint): string => `${formatDuration(Date.now() - Number(unixMs))} old`,
): string[] {
  if (!backups) return [];
  const { newestUnixMs: newest, offNodeUnixMs: offNodes } = backups;
  if (newest === 0n) return [`Backups of ${name}: there are none yet.`];
  const away = offNodes === 0n ? "none is off the nodes" : `the newest off the nodes is ${when(offNodes)}`;
  return [`Backups of ${name}: the newest is ${when(newest)}, and ${away}.`];
}
