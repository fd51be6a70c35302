import { Cordon } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import type { Drain } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { SetCordon } from "../../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { KubeApi, reasonOf } from "../../system/kubernetes/api.ts";
import { isReady, NODES, type Node, type Pod } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import type { ActContext, Action } from "../resource.ts";

/** The annotation that marks a cordon as a run's own, which is the only kind that a run lifts. */
export const RUN_CORDON = "kkctl.io/drained";
/** The annotation that marks a cordon as `kkctl drain`'s. */
const OUT_OF_SERVICE = "kkctl.io/out-of-service";
const OUT_OF_SERVICE_VALUES: Partial<Record<Cordon, string>> = {
  [Cordon.DRAINING]: "draining",
  [Cordon.DRAINED]: "drained",
};
const CORDON_TAINT = "node.kubernetes.io/unschedulable";
/** How long a pod is spared whose eviction would stop a service. A disruption budget is the way to ask for longer. */
const SPARING_MS = 60_000;
const API_WAIT_SECONDS = 120;

/** Says whether a node is cordoned, and by whom. */
export function cordonOf({ metadata: { annotations = {} }, spec }: Node): Cordon {
  if (!spec.unschedulable) return Cordon.NONE;
  if (RUN_CORDON in annotations) return Cordon.BY_RUN;
  const marked = [Cordon.DRAINING, Cordon.DRAINED].find(
    (cordon) => OUT_OF_SERVICE_VALUES[cordon] === annotations[OUT_OF_SERVICE],
  );
  return marked ?? Cordon.BY_HAND;
}

/** The action that cordons or uncordons nodes. */
export const setCordon: Action<SetCordon> = {
  async guard(spec, context) {
    // An API server that has just come back may not answer yet, and `run` waits for it.
    const due = await KubeApi.open(context, spec.kubeconfig)
      .then((api) => outstanding(spec, api))
      .then((nodes) => nodes.map(({ metadata }) => metadata.name))
      .catch(() => spec.nodes);
    const names = due.join(", ");
    if (due.length === 0) return undefined;
    if (spec.to === Cordon.DRAINED) return { summary: `keep ${names} out of service`, irreversible: false };
    return { summary: `${spec.to === Cordon.NONE ? "uncordon" : "cordon"} ${names}`, irreversible: false };
  },

  run(spec, context) {
    const wait = { what: "the API server", remedy: "See `kkctl status`, and try again.", seconds: API_WAIT_SECONDS };
    return waitUntil({ ...context, ...wait }, async () => {
      const api = await KubeApi.open(context, spec.kubeconfig);
      for (const node of await outstanding(spec, api)) await writeCordon(api, node, spec.to);
      return undefined;
    });
  },
};

async function outstanding({ nodes, from, to }: SetCordon, api: KubeApi): Promise<Node[]> {
  const found = await Promise.all(nodes.map((name) => api.get<Node>(`${NODES}/${name}`)));
  return found
    .filter((node) => node !== undefined)
    .filter((node) => cordonOf(node) !== to && [Cordon.UNSPECIFIED, cordonOf(node)].includes(from));
}

/** The patch is refused if the node has changed since it was read, so it never takes over a cordon made meanwhile. */
function writeCordon(api: KubeApi, { metadata: { name, resourceVersion } }: Node, to: Cordon): Promise<void> {
  const annotations = {
    [RUN_CORDON]: to === Cordon.BY_RUN ? "true" : null,
    [OUT_OF_SERVICE]: OUT_OF_SERVICE_VALUES[to] ?? null,
  };
  const spec = { unschedulable: to === Cordon.NONE ? null : true };
  return api.patch(`${NODES}/${name}`, { metadata: { resourceVersion, annotations }, spec });
}

/** The action that cordons nodes and evicts their pods. */
export const drain: Action<Drain> = {
  interruptible: true,
  guard: async ({ nodes }) => ({ summary: `drain ${nodes.join(", ")}` }),

  async run({ kubeconfig, nodes, timeoutSeconds: seconds }, context) {
    const api = await KubeApi.open(context, kubeconfig);
    const remedy = "Let those pods move, by mending them or their disruption budget, then run the command again.";
    const sparesUntil = Date.now() + Math.min(SPARING_MS, (seconds * 1000) / 2);
    let pods: Pod[] = [];
    await waitUntil({ ...context, what: `${nodes.join(", ")} to drain`, remedy, seconds }, async () => {
      // All nodes are cordoned first, so that no pod moves to a node that is next.
      const found = await Promise.all(nodes.map((name) => cordon(api, name)));
      const reasons: string[] = [];
      pods = [];
      for (const node of found.filter((one) => one !== undefined)) {
        const own = await api.list<Pod>("/api/v1/pods", { fieldSelector: `spec.nodeName=${node.metadata.name}` });
        pods.push(...own.filter(isRunning));
        for (const pod of own.filter(willBeReplaced)) {
          const spared = isReady(node) && Date.now() < sparesUntil ? await reasonToSpare(api, pod, node) : undefined;
          const reason = spared ?? (await evict(api, pod, node));
          if (reason) reasons.push(reason);
        }
      }
      return reasons.length > 0 ? reasons.slice(0, 5).join("; ") : undefined;
    });
    warnOfLonePods(pods, context);
  },
};

async function cordon(api: KubeApi, name: string): Promise<Node | undefined> {
  const node = await api.get<Node>(`${NODES}/${name}`);
  if (node && !node.spec.unschedulable) await writeCordon(api, node, Cordon.BY_RUN);
  return node;
}

/** Asks for a pod's eviction, and gives what keeps it, if anything does. */
async function evict(api: KubeApi, pod: Pod, node: Node): Promise<string | undefined> {
  const { name, namespace } = pod.metadata;
  const response = await api.send({
    method: "POST",
    path: `/api/v1/namespaces/${namespace}/pods/${name}/eviction`,
    body: { apiVersion: "policy/v1", kind: "Eviction", metadata: { name, namespace } },
  });
  if (response.status >= 300 && response.status !== 404) return `${nameOf(pod)}: ${reasonOf(response)}`;
  // A kubelet that is down never confirms that a pod has stopped.
  return isReady(node) ? `${nameOf(pod)} is stopping` : undefined;
}

/**
 * A controller manager that has just restarted has no lease yet. Until it has, an evicted pod would stay in its Service.
 * It answers a cordon with a taint, which shows that it is at work.
 */
async function reasonToSpare(api: KubeApi, pod: Pod, { spec }: Node): Promise<string | undefined> {
  if (!spec.taints?.some(({ key }) => key === CORDON_TAINT)) return `${nameOf(pod)} waits for the controller manager`;
  return (await isLastReadyReplica(api, pod)) ? `${nameOf(pod)} waits for another replica` : undefined;
}

/**
 * Whether a pod is the only one of its ReplicaSet that serves, while another is on its way. Without this, a drain would
 * stop all replicas that have no disruption budget at once, and CoreDNS has none.
 */
async function isLastReadyReplica(api: KubeApi, pod: Pod): Promise<boolean> {
  const { namespace, uid, labels = {} } = pod.metadata;
  if (controllerOf(pod) !== "ReplicaSet" || !isServing(pod)) return false;
  const labelSelector = Object.entries(labels)
    .map(([key, value]) => `${key}=${value}`)
    .join();
  const replicas = await api.list<Pod>(`/api/v1/namespaces/${namespace}/pods`, { labelSelector });
  const others = replicas.filter((other) => other.metadata.uid !== uid && isRunning(other));
  const hasNoPlace = ({ status }: Pod): boolean =>
    status?.conditions?.some(({ reason }) => reason === "Unschedulable") ?? false;
  return others.length > 0 && !others.some(isServing) && !others.some(hasNoPlace);
}

function warnOfLonePods(pods: readonly Pod[], context: ActContext): void {
  const lone = pods.filter((pod) => controllerOf(pod) === undefined);
  if (lone.length === 0) return;
  context.warn({
    code: "pods-left",
    message: `no controller would replace these pods, so they were not evicted: ${lone.map(nameOf).join(", ")}`,
    remedy: "Delete them yourself if they must not stay.",
    nodes: [...new Set(lone.flatMap(({ spec }) => spec.nodeName ?? []))],
  });
}

/** A pod with no controller would be lost for good, so it stays, as do static pods and those of DaemonSets. */
function willBeReplaced(pod: Pod): boolean {
  return ![undefined, "DaemonSet", "Node"].includes(controllerOf(pod)) && isRunning(pod);
}

const nameOf = ({ metadata }: Pod): string => `${metadata.namespace}/${metadata.name}`;
const isRunning = ({ status }: Pod): boolean => !["Succeeded", "Failed"].includes(status?.phase ?? "");
const isServing = (pod: Pod): boolean => isReady(pod) && !pod.metadata.deletionTimestamp;
const controllerOf = ({ metadata }: Pod): string | undefined =>
  metadata.ownerReferences?.find(({ controller }) => controller)?.kind;
