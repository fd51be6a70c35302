import { create, type MessageInitShape } from "@bufbuild/protobuf";
import { messageOf } from "../../../shared/errors.ts";
import {
  type ApiViewSchema,
  Cordon,
  type EtcdViewSchema,
  type KubernetesFacts,
} from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { type EtcdAccess, EtcdAccessSchema } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { manifestOf } from "../../../shared/kubeadm.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { isHealthy, listMembers, whyUnhealthy } from "../../system/etcd.ts";
import { KubeApi, reasonOf } from "../../system/kubernetes/api.ts";
import { NODES, type Node } from "../../system/kubernetes/objects.ts";
import { cordonOf } from "./drain.ts";

/** A server that has lost its quorum makes callers wait, and every look at the node would wait with them. */
const VIEW_TIMEOUT_MS = 5000;
/** This asks for a row for each node, in place of an object of ten kilobytes. */
const AS_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1";

/** Some of a node's Kubernetes facts. */
export type KubernetesFactsInit = Partial<Omit<KubernetesFacts, "$typeName" | "api" | "etcd">>;

/** What the agent must know of kubeadm or k3s to describe a node. A step needs none of it, as it brings its own data. */
export interface Distribution {
  readonly adminKubeconfig: string;
  /** The kubeconfig with the kubelet's own credentials. */
  readonly nodeKubeconfig: string;
  /** Reads the node's facts from its disk. Gives undefined unless the node is in a cluster of this distribution. */
  facts(host: ReadHost): Promise<KubernetesFactsInit | undefined>;

  /** Asks the etcd member that the distribution runs on this node. Gives undefined if it runs none. */
  etcdView(host: ReadHost, facts: KubernetesFactsInit): Promise<EtcdView> | undefined;
}

type ApiView = MessageInitShape<typeof ApiViewSchema>;

/** What a member knows of etcd's voters, or why it cannot say. */
export type EtcdView = MessageInitShape<typeof EtcdViewSchema>;

interface Table {
  readonly columnDefinitions: readonly { name: string }[];
  readonly rows?: readonly { cells: readonly string[] }[] | null;
}

/** Asks this API server for the nodes. That takes etcd's quorum, so an answer shows that it can serve a run. */
export function apiView(host: ReadHost, kubeconfig: string): Promise<ApiView> {
  return orFailure(host, async (context) => {
    const api = await KubeApi.open(context, kubeconfig);
    const answer = await api.send({ method: "GET", path: `${NODES}?includeObject=None`, accept: AS_TABLE });
    if (answer.status !== 200) return { failure: `it answers ${reasonOf(answer)}` };
    const { columnDefinitions, rows } = JSON.parse(answer.text) as Table;
    const [name = 0, status = 1] = ["Name", "Status"].map((title) =>
      columnDefinitions.findIndex((column) => column.name === title),
    );
    const listed = (rows ?? []).map(({ cells }) => ({ name: cells[name], states: cells[status]?.split(",") ?? [] }));
    const cordoned = listed.some(({ states }) => states.includes("SchedulingDisabled"))
      ? await api.list<Node>(NODES, { fieldSelector: "spec.unschedulable=true" })
      : [];
    const cordons = new Map<unknown, Cordon>(cordoned.map((node) => [node.metadata.name, cordonOf(node)]));
    const nodes = listed.map((node) => ({
      name: node.name,
      ready: node.states.includes("Ready"),
      cordon: cordons.get(node.name) ?? Cordon.NONE,
    }));
    return { nodes };
  });
}

/** Asks the member on this node how it sees etcd. `pki` is the folder of its certificates. */
export function etcdView(host: ReadHost, pki: string): Promise<EtcdView> {
  return orFailure(host, async (context) => {
    const own = await ownMember(host, pki);
    const failure = await whyUnhealthy(own, context);
    if (failure) return { failure };
    const members = (await listMembers(own, context)).filter(({ isLearner }) => !isLearner);
    const voters = members.map(async (member) => ({
      name: member.name,
      healthy: await isHealthy(own, member, withTimeout(host)),
    }));
    return { voters: await Promise.all(voters) };
  });
}

function withTimeout(host: ReadHost): ReadContext {
  return { host, signal: AbortSignal.timeout(VIEW_TIMEOUT_MS) };
}

/** Gives a look a few seconds, and turns its error into a `failure`. */
export async function orFailure<View>(
  host: ReadHost,
  look: (context: ReadContext) => Promise<View>,
): Promise<View | { failure: string }> {
  const context = withTimeout(host);
  try {
    return await look(context);
  } catch (caught) {
    return { failure: context.signal.aborted ? `no answer in ${VIEW_TIMEOUT_MS / 1000} s` : messageOf(caught) };
  }
}

/** A stacked member's flags are the plan's to change, or an adopted cluster's own. */
async function ownMember(host: ReadHost, pki: string): Promise<EtcdAccess> {
  const manifest = (await host.readText(manifestOf("etcd"))) ?? "";
  return create(EtcdAccessSchema, {
    url: /--advertise-client-urls=(https:[^\s,"']+)/.exec(manifest)?.[1] ?? "https://127.0.0.1:2379",
    caFile: `${pki}/etcd/ca.crt`,
    certFile: `${pki}/etcd/healthcheck-client.crt`,
    keyFile: `${pki}/etcd/healthcheck-client.key`,
  });
}
