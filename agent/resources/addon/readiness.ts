import type { ObjectRef } from "../../../shared/addons/reference.ts";
import type { ClusterObjects } from "./cluster-objects.ts";

export interface Workload {
  readonly metadata: { generation?: number };
  readonly spec?: { replicas?: number; updateStrategy?: { type?: string; rollingUpdate?: { partition?: number } } };
  readonly status?: {
    observedGeneration?: number;
    replicas?: number;
    readyReplicas?: number;
    updatedReplicas?: number;
    desiredNumberScheduled?: number;
    numberReady?: number;
    updatedNumberScheduled?: number;
    phase?: string;
    conditions?: { type: string; status: string }[];
  };
}

const CONDITIONS: Partial<Record<string, string>> = { "v1 Pod": "Ready", "batch/v1 Job": "Complete" };

/** The first of these workloads that is not yet as its spec says. */
export async function whyNotReady(refs: readonly ObjectRef[], cluster: ClusterObjects): Promise<string | undefined> {
  for (const ref of refs) {
    if (ref.apiVersion !== "apps/v1" && !CONDITIONS[`${ref.apiVersion} ${ref.kind}`]) continue;
    const workload = await cluster.get<Workload>(ref);
    const reason = workload ? shortfallOf(ref, workload) : !isTransient(ref) && "does not exist";
    if (reason) return `${ref.kind}/${ref.name} ${reason}`;
  }
  return undefined;
}

/** It may be deleted once it has run. */
export function isTransient({ kind }: ObjectRef): boolean {
  return kind === "Job" || kind === "Pod";
}

export function shortfallOf(
  { apiVersion, kind }: Pick<ObjectRef, "apiVersion" | "kind">,
  { metadata, spec = {}, status = {} }: Workload,
): string | undefined {
  const condition = CONDITIONS[`${apiVersion} ${kind}`];
  if (condition) {
    const holds = status.conditions?.some((found) => found.type === condition && found.status === "True");
    return holds || status.phase === "Succeeded" ? undefined : `is not ${condition}`;
  }
  if (!["Deployment", "StatefulSet", "DaemonSet"].includes(kind)) return undefined;
  if ((status.observedGeneration ?? 0) < (metadata.generation ?? 0)) return "has not been taken up by its controller";
  const [wanted = 0, ready = 0, updated = 0, present = 0] =
    kind === "DaemonSet"
      ? [status.desiredNumberScheduled, status.numberReady, status.updatedNumberScheduled]
      : [spec.replicas ?? 1, status.readyReplicas, status.updatedReplicas, status.replicas];
  const { type, rollingUpdate } = spec.updateStrategy ?? {};
  const due = type === "OnDelete" ? 0 : wanted - (rollingUpdate?.partition ?? 0);
  if (updated < due) return `has ${updated} of ${due} pods up to date`;
  if (present > wanted) return "still has pods of an earlier version";
  return ready < wanted ? `has ${ready} of ${wanted} pods ready` : undefined;
}
