import type { MessageInitShape } from "@bufbuild/protobuf";
import { messageOf, problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts, KubernetesFactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { ADOPTED_MARKER, ETCD_JOINED, manifestOf } from "../../shared/kubeadm.ts";
import { ETCD_FOLDER, ETCD_UNIT } from "../../shared/product.ts";
import type { ReadHost } from "../host/host.ts";
import { encryptionFacts, keyFileProblems } from "../resources/encryption/facts.ts";
import { k3sDistribution } from "../resources/k3s/node.ts";
import { kubeadmDistribution } from "../resources/kubeadm/facts.ts";
import {
  apiView,
  type Distribution,
  etcdView,
  type KubernetesFactsInit,
} from "../resources/kubernetes/distribution.ts";
import { networkCheckFacts } from "../resources/network-check/record.ts";
import { KubeApi } from "../system/kubernetes/api.ts";
import { certificateExpiries } from "../system/kubernetes/certificates.ts";
import { isReady, NODES, type Node, readyCondition } from "../system/kubernetes/objects.ts";

// These are upstream's folder, Debian's and Fedora's.
const CNI_FOLDERS = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const CNI_PLUGINS = ["bridge", "host-local", "loopback", "portmap"];
const READINESS_TIMEOUT_MS = 8000;

/** The first distribution that finds the node in a cluster describes it. */
const DISTRIBUTIONS = [kubeadmDistribution, k3sDistribution];

/** Gathers what the node shows of Kubernetes: its files, and on a server, the answers of the API and of etcd. */
export async function kubernetesFacts(host: ReadHost): Promise<MessageInitShape<typeof KubernetesFactsSchema>> {
  if (host.confined) return {};
  const [cniPluginDirs, joinedEtcd, cluster] = await Promise.all([
    cniFolders(host),
    host.stat(ETCD_JOINED),
    findCluster(host),
  ]);
  const etcdMember = joinedEtcd !== undefined;
  const own = cluster?.facts ?? { certificateExpiries: etcdMember ? await certificateExpiries(host) : {} };
  const facts = { cniPluginDirs, etcdMember, ...own, ...(cluster && (await networkCheckFacts(host))) };
  const [api, etcd, encryption] = await Promise.all([
    cluster?.facts.controlPlane ? apiView(host, cluster.distribution.adminKubeconfig) : undefined,
    cluster?.distribution.etcdView(host, facts) ?? (etcdMember ? etcdView(host, `${ETCD_FOLDER}/pki`) : undefined),
    cluster?.facts.controlPlane ? encryptionFacts(host) : undefined,
  ]);
  return { ...facts, api, etcd, encryption };
}

async function findCluster(
  host: ReadHost,
): Promise<{ distribution: Distribution; facts: KubernetesFactsInit } | undefined> {
  for (const distribution of DISTRIBUTIONS) {
    const facts = await distribution.facts(host);
    if (facts) return { distribution, facts };
  }
  return undefined;
}

/** Facts name their distribution only by this flag. */
function distributionOf({ k3s }: KubernetesFactsInit): Distribution {
  return k3s ? k3sDistribution : kubeadmDistribution;
}

async function cniFolders(host: ReadHost): Promise<string[]> {
  const listings = await Promise.all(CNI_FOLDERS.map((folder) => host.list(folder)));
  return CNI_FOLDERS.filter((_, index) => CNI_PLUGINS.every((plugin) => listings[index]?.includes(plugin)));
}

/** Finds what is wrong with the node's part in its plan's cluster. Someone else's cluster is not the plan's concern. */
export async function nodeHealth(facts: Facts, host: ReadHost): Promise<Problem[]> {
  const { kubernetes, membership } = facts;
  if (!kubernetes || !membership) return [];
  const isOurs = kubernetes.managed || (kubernetes.joined && (await host.stat(ADOPTED_MARKER)) !== undefined);
  const kubeconfig = distributionOf(kubernetes).nodeKubeconfig;
  const problems = isOurs ? await readiness(membership.node, kubeconfig, host) : [];
  if (kubernetes.networkFailure) problems.push(kubernetes.networkFailure);
  problems.push(...keyFileProblems(kubernetes.encryption));
  const failure = (isOurs || kubernetes.etcdMember) && kubernetes.etcd?.failure;
  if (!failure) return problems;
  const message = `the node's member of etcd cannot serve: ${failure}`;
  const remedy = "See its log on the node, and check that port 2380 is open between the members.";
  return [problem({ code: "cluster-not-ready", message, remedy }), ...problems];
}

/** Asks whether the node is Ready, with the kubelet's own credentials. */
async function readiness(name: string, kubeconfig: string, host: ReadHost): Promise<Problem[]> {
  const ask = async (): Promise<string | undefined> => {
    const api = await KubeApi.open({ host, signal: AbortSignal.timeout(READINESS_TIMEOUT_MS) }, kubeconfig);
    const node = await api.get<Node>(`${NODES}/${name}`);
    return isReady(node)
      ? undefined
      : `the node is not Ready: ${readyCondition(node)?.message ?? "it is not registered"}`;
  };
  const message = await ask().catch((caught: unknown) => `the node cannot reach the API server: ${messageOf(caught)}`);
  const remedy = "See the kubelet's log on the node, and `kubectl describe node`.";
  return message === undefined ? [] : [problem({ code: "cluster-not-ready", message, remedy })];
}

/** Reads etcd's version from the member's unit or static pod, so that it is known while etcd is down too. */
export async function etcdVersion(host: ReadHost): Promise<string | undefined> {
  const [unit = "", manifest = ""] = await Promise.all([
    host.readText(`/etc/systemd/system/${ETCD_UNIT}`),
    host.readText(manifestOf("etcd")),
  ]);
  const release =
    /^ExecStart=\S*\/etcd-v(\d+\.\d+\.\d+)/m.exec(unit) ?? /^\s*image: \S+:v?(\d+\.\d+\.\d+)[^\s/]*$/m.exec(manifest);
  return release ? `v${release[1]}` : undefined;
}
