import { create } from "@bufbuild/protobuf";
import type { BackupSeal } from "../../compile/core/target.ts";
import { backupKeysOf, sealPlan } from "../../shared/backup/file.ts";
import { BackedUpPlanSchema } from "../../shared/gen/kkctl/v1/backup_pb.ts";
import type { StoredPlan } from "../store/plan-store.ts";

type Sealed = Pick<StoredPlan, "plan" | "input" | "podSubnets">;

/** The seal for the nodes' timers, if the plan has a bucket. */
export async function plannedSeal(sealed: Sealed): Promise<BackupSeal | undefined> {
  const { s3, passphrase } = sealed.plan.spec.kubernetes?.etcd.backup ?? {};
  return s3 && typeof passphrase === "string" ? backupSealOf(sealed, passphrase) : undefined;
}

/** Makes what a node needs to back up this plan's cluster. The passphrase itself goes to no node. */
export async function backupSealOf({ plan, input, podSubnets }: Sealed, passphrase: string): Promise<BackupSeal> {
  const keys = await backupKeysOf(plan.name, passphrase);
  const backedUp = create(BackedUpPlanSchema, {
    document: input.document,
    podSubnets: plan.spec.nodes.map(({ name }) => ({ node: name, subnets: [...(podSubnets.get(name) ?? [])] })),
  });
  return { salt: keys.salt, publicKey: keys.publicKey, sealedPlan: sealPlan(backedUp, keys) };
}
