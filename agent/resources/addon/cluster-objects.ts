import type { ObjectRef } from "../../../shared/addons/reference.ts";
import { someOf } from "../../../shared/words.ts";
import type { KubeApi } from "../../system/kubernetes/api.ts";

const CONDITIONS: Partial<Record<string, string>> = {
  "v1 Pod": "Ready",
  "batch/v1 Job": "Complete",
  "apiregistration.k8s.io/v1 APIService": "Available",
};

interface ApiResource {
  readonly name: string;
  readonly kind: string;
  readonly namespaced: boolean;
}

/** Objects of any kind, found through the API server's discovery. */
export class ClusterObjects {
  readonly api: KubeApi;
  private readonly known = new Map<string, readonly ApiResource[]>();

  constructor(api: KubeApi) {
    this.api = api;
  }

  /** Gives an object's path in the API, or undefined if the cluster does not serve its kind. */
  async pathOf({ apiVersion, kind, name, namespace }: ObjectRef): Promise<string | undefined> {
    const root = `/${apiVersion.includes("/") ? "apis" : "api"}/${apiVersion}`;
    const find = (): ApiResource | undefined =>
      this.known.get(root)?.find((resource) => resource.kind === kind && !resource.name.includes("/"));
    if (!find()) this.known.set(root, (await this.api.get<{ resources: ApiResource[] }>(root))?.resources ?? []);
    const resource = find();
    const scope = resource?.namespaced ? `/namespaces/${encodeURIComponent(namespace)}` : "";
    return resource && `${root}${scope}/${resource.name}/${encodeURIComponent(name)}`;
  }

  /** Gives a key that is the same for two references to one object, whatever their API versions. */
  async identityOf(ref: ObjectRef): Promise<string> {
    const scope = (await this.pathOf(ref))?.includes(`/namespaces/${ref.namespace}/`) === false ? "" : ref.namespace;
    return [ref.apiVersion.replace(/[^/]+$/, ""), ref.kind, scope, ref.name].join(" ");
  }

  /** Gives those of `refs` that are none of `others`, each once. */
  async without(refs: readonly ObjectRef[], others: readonly ObjectRef[]): Promise<ObjectRef[]> {
    const names = new Set(refs.map(({ name }) => name));
    const seen = new Set<string>();
    for (const other of others) if (names.has(other.name)) seen.add(await this.identityOf(other));
    const rest: ObjectRef[] = [];
    for (const ref of refs) {
      const identity = await this.identityOf(ref);
      if (!seen.has(identity)) rest.push(ref);
      seen.add(identity);
    }
    return rest;
  }

  async get<Shape>(ref: ObjectRef): Promise<Shape | undefined> {
    const path = await this.pathOf(ref);
    return path === undefined ? undefined : this.api.get<Shape>(path);
  }

  async delete(ref: ObjectRef): Promise<void> {
    const path = await this.pathOf(ref);
    // Without this, a Job's pods would stay.
    if (path) await this.api.delete(`${path}?propagationPolicy=Background`);
  }
}

/** Makes a reference to a namespace. */
export function namespaceRef(name: string): ObjectRef {
  return { apiVersion: "v1", kind: "Namespace", name, namespace: "" };
}

/** Names the first few objects, for a message. */
export function describeRefs(refs: readonly ObjectRef[], most = 5): string {
  const names = refs.map(({ kind, name }) => `${kind}/${name}`);
  return someOf(names, most);
}

/** The fields of a workload that tell whether it is ready. */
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

/** Names the first of these workloads that is not yet as its spec says. */
export async function whyNotReady(refs: readonly ObjectRef[], cluster: ClusterObjects): Promise<string | undefined> {
  for (const ref of refs) {
    if (ref.apiVersion !== "apps/v1" && !CONDITIONS[`${ref.apiVersion} ${ref.kind}`]) continue;
    const workload = await cluster.get<Workload>(ref);
    const reason = workload ? shortfallOf(ref, workload) : !isTransient(ref) && "does not exist";
    if (reason) return `${ref.kind}/${ref.name} ${reason}`;
  }
  return undefined;
}

/** Whether an object may be deleted once it has run. */
export function isTransient({ kind }: ObjectRef): boolean {
  return kind === "Job" || kind === "Pod";
}

/** Says how a workload's status falls short of its spec, or gives undefined if it does not. */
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
