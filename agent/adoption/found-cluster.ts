import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import { type FoundCluster, FoundClusterSchema } from "../../shared/gen/kkctl/v1/adoption_pb.ts";
import { ADMIN_KUBECONFIG } from "../../shared/kubeadm.ts";
import { KubeApi } from "../kubernetes/api.ts";
import { readKubeconfig } from "../kubernetes/kubeconfig.ts";
import { NODES, type Node, type Pod, SYSTEM } from "../kubernetes/objects.ts";
import { parseYaml } from "../kubernetes/yaml.ts";
import type { ReadContext } from "../resources/resource.ts";

const KUBE_PROXY = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
const CONTROL_PLANE_LABELS = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

type Data = Partial<Record<string, string>>;

/** Runs on a control plane. */
export async function describeCluster(context: ReadContext): Promise<FoundCluster> {
  const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
  const dataOf = async (name: string): Promise<Data | undefined> =>
    (await api.get<{ data?: Data }>(`${SYSTEM}/configmaps/${name}`))?.data;
  const kubeadm = await documentIn<{ controlPlaneEndpoint?: string; kubernetesVersion?: string }>(
    (await dataOf("kubeadm-config"))?.ClusterConfiguration,
  );
  if (!kubeadm) {
    const message = "the cluster has no ConfigMap kubeadm-config, so kubeadm did not make it";
    throw new KkError({ code: "change-refused", message, remedy: "Build a new cluster, and move the workloads." });
  }
  // Before 1.24 the name ended in the minor version.
  const minor = /\d+\.\d+/.exec(kubeadm.kubernetesVersion ?? "")?.[0];
  const kubelet = (await dataOf("kubelet-config")) ?? (await dataOf(`kubelet-config-${minor}`));
  const proxy = await dataOf("kube-proxy");
  const daemonSet = await api.get<{ spec: { template: Pod } }>(KUBE_PROXY);
  const server = kubeadm.controlPlaneEndpoint
    ? `https://${kubeadm.controlPlaneEndpoint}`
    : (await readKubeconfig(context.host, ADMIN_KUBECONFIG)).server;
  return create(FoundClusterSchema, {
    kubeadmJson: JSON.stringify(kubeadm),
    kubeletJson: JSON.stringify((await documentIn(kubelet?.kubelet)) ?? {}),
    kubeProxyJson: JSON.stringify((await documentIn(proxy?.["config.conf"])) ?? {}),
    server,
    serverAddress: addressIn((await context.host.readText("/etc/hosts")) ?? "", new URL(server).hostname),
    kubeProxyServer: /^\s*server: "?([^\s"]+)/m.exec(proxy?.["kubeconfig.conf"] ?? "")?.[1],
    kubeProxyImage: daemonSet?.spec.template.spec.containers[0]?.image,
    nodes: (await api.list<Node>(NODES)).map(({ metadata, status }) => ({
      name: metadata.name,
      addresses: status.addresses?.map(({ address }) => address),
      runtime: status.nodeInfo?.containerRuntimeVersion,
      controlPlane: CONTROL_PLANE_LABELS.some((label) => metadata.labels?.[label] !== undefined),
    })),
  });
}

async function documentIn<Shape>(text: string | undefined): Promise<Shape | undefined> {
  return (await parseYaml<Shape>(text ?? ""))[0];
}

export function addressIn(hostsFile: string, name: string): string | undefined {
  const lines = hostsFile.split("\n").map((line) => line.replace(/#.*/, "").trim().toLowerCase().split(/\s+/));
  return lines.find(([, ...names]) => names.includes(name))?.[0];
}
