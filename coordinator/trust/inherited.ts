import { MembershipSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeReach } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Store } from "../store/store.ts";

const KIND = "inherited";

/**
 * Nodes that were taken over report revisions of a history that is lost. The new history starts above them, so that no
 * node seems to have a revision that it never got.
 */
export async function noteInherited(store: Store, record: PlanRecord, nodes: readonly NodeReach[]): Promise<void> {
  if (record.revisions.length > 0) return;
  const revisions = nodes.map(({ membership }) => (membership?.plan === record.name ? membership.revision : 0));
  const revision = Math.max(0, ...revisions);
  await store
    .records(KIND, MembershipSchema)
    .update(record.name, (stored) => (stored.revision === revision ? undefined : { ...stored, revision }));
}

/** Zero once the plan has a history here. */
export async function inheritedRevision(store: Store, { name, revisions }: PlanRecord): Promise<number> {
  return revisions.length > 0 ? 0 : (await store.records(KIND, MembershipSchema).get(name)).revision;
}
