import { kubernetesOf } from "../../plan/model/cluster.ts";
import { etcdPlacement, runsEtcd } from "../../plan/model/etcd.ts";
import { type Advice, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { distributionOf, type Plan } from "../core/plan.ts";
import { hasJoined, type Surveyed } from "../core/target.ts";

/** Fields under `kubernetes` that a cluster keeps for life, each with the way to read it. */
export type FixedFields = Record<string, (plan: Plan) => string | number>;

const ETCD_PLACE: FixedFields = { etcd: etcdPlacement, "etcd.dataDir": (plan) => kubernetesOf(plan).etcd.dataDir };

/** Refuses each of these fields that differs between the plan and the one that made the cluster. */
export function fixedFieldRefusals(fields: FixedFields, plan: Plan, before: Plan): Problem[] {
  return Object.entries(fields)
    .filter(([, read]) => read(plan) !== read(before))
    .map(([field, read]) =>
      problem({
        code: "change-refused",
        message: `kubernetes.${field} cannot change on a running cluster: it is ${read(before)}, not ${read(plan)}`,
        remedy: "Put it back, or build a new cluster with the new value.",
        source: plan.locate("kubernetes", ...field.split(".")),
      }),
    );
}

/**
 * Refuses to move a running etcd, and to take it to a release that `skewOf` objects to. etcd goes up one minor version
 * at a time, and only from a patch that is fit for it.
 */
export function etcdChangeRefusals(
  plan: Plan,
  before: Plan | undefined,
  found: readonly Surveyed[],
  skewOf: (members: readonly Surveyed[]) => Advice | undefined,
): Problem[] {
  const exists = found.some((surveyed) => hasJoined(surveyed) && distributionOf(plan).isMember(surveyed.facts));
  const moved = exists && before?.spec.kubernetes ? fixedFieldRefusals(ETCD_PLACE, plan, before) : [];
  const members = found.filter(
    ({ node, facts: { kubernetes } }) => runsEtcd(plan, node) && (kubernetes?.etcdMember || kubernetes?.controlPlane),
  );
  const skew = members.length > 0 && skewOf(members);
  if (!skew) return moved;
  const { version, imageTag } = kubernetesOf(plan).etcd;
  const field = version ? ["etcd", "version"] : imageTag ? ["etcd", "imageTag"] : ["version"];
  return [...moved, problem({ code: "change-refused", ...skew, source: plan.locate("kubernetes", ...field) })];
}
