import { ADMIN_KUBECONFIG, CA_CERTIFICATE, KUBELET_KUBECONFIG, manifestOf, PKI } from "../../../shared/kubeadm.ts";
import { publicKeyHash } from "../../../shared/tls/key-hash.ts";
import type { ReadHost } from "../../host/host.ts";
import { certificateExpiries } from "../../system/kubernetes/certificates.ts";
import { type Distribution, etcdView, type KubernetesFactsInit } from "../kubernetes/distribution.ts";
import { readJoinRecord } from "./reset.ts";

/** A node of a cluster that kubeadm made, whether kkctl ran kubeadm or not. */
export const kubeadmDistribution: Distribution = {
  adminKubeconfig: ADMIN_KUBECONFIG,
  nodeKubeconfig: KUBELET_KUBECONFIG,
  facts: kubeadmFacts,

  etcdView: (host, { stackedEtcd, etcdMember }) => (stackedEtcd && !etcdMember ? etcdView(host, PKI) : undefined),
};

async function kubeadmFacts(host: ReadHost): Promise<KubernetesFactsInit | undefined> {
  const [record, kubeconfig] = await Promise.all([readJoinRecord(host), host.stat(KUBELET_KUBECONFIG)]);
  const joined = record ? record.finished : kubeconfig !== undefined;
  if (!joined) return undefined;
  const [apiServer, ca] = await Promise.all([host.readText(manifestOf("kube-apiserver")), host.read(CA_CERTIFICATE)]);
  return {
    joined,
    managed: record !== undefined,
    restoredFrom: record?.restoredFrom,
    stackedEtcd: (await host.stat(manifestOf("etcd"))) !== undefined,
    controlPlane: apiServer !== undefined,
    apiServerVersion: /^\s*image: \S+:(v\d+\.\d+\.\d+\S*)$/m.exec(apiServer ?? "")?.[1],
    kubeletVersion: await kubeletVersion(host),
    certificateExpiries: await certificateExpiries(host),
    caHash: ca && publicKeyHash(ca),
  };
}

async function kubeletVersion(host: ReadHost): Promise<string> {
  const path = await host.which("kubelet");
  if (!path) return "";
  return /v\d+\.\d+\.\d+\S*/.exec(await host.versionText(path))?.[0] ?? "";
}
