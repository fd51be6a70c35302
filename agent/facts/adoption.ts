import { X509Certificate } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { KkError, messageOf } from "../../shared/errors.ts";
import {
  type FoundCluster,
  FoundClusterSchema,
  type FoundNode,
  FoundNodeSchema,
} from "../../shared/gen/kkctl/v1/adoption_pb.ts";
import type { DescribeNodeRequest } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { ADMIN_KUBECONFIG, KUBELET_KUBECONFIG, PKI } from "../../shared/kubeadm.ts";
import type { ReadContext, ReadHost } from "../host/host.ts";
import { KubeApi, readKubeconfig } from "../system/kubernetes/api.ts";
import { coversName } from "../system/kubernetes/certificates.ts";
import { parseYaml } from "../system/kubernetes/formats.ts";
import { componentFlags, foundKubelet, manifestEdits } from "../system/kubernetes/found-node.ts";
import { KUBE_PROXY, NODES, type Node, type Pod, SYSTEM } from "../system/kubernetes/objects.ts";

const CNI_FOLDER = "/etc/cni/net.d";
const CONTROL_PLANE_LABELS = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];

/** Describes a node for adoption. It goes by what runs, since each installer keeps its own files somewhere else. */
export async function describeNode(
  { names, compareManifestsAt }: DescribeNodeRequest,
  context: ReadContext,
): Promise<FoundNode> {
  const { host } = context;
  const kubelet = await foundKubelet(context);
  const { certificatePem } = await readKubeconfig(host, KUBELET_KUBECONFIG);
  const serving = await host.read(`${PKI}/apiserver.crt`);
  return create(FoundNodeSchema, {
    name: certificatePem && /^CN=system:node:(.*)$/m.exec(new X509Certificate(certificatePem).subject)?.[1],
    kubelet: kubelet.flags && { flags: kubelet.flags },
    kubeletConfigJson: JSON.stringify(kubelet.config),
    kubeletPath: kubelet.path,
    ...(compareManifestsAt &&
      (await manifestEdits(compareManifestsAt, context).then(
        (edits) => ({ manifestEdits: edits }),
        (caught: unknown) => ({ comparisonFailure: messageOf(caught) }),
      ))),
    components: await componentFlags(host),
    servedNames: serving && names.filter((name) => coversName(new X509Certificate(serving), name)),
    cniTypes: await cniTypes(host),
  });
}

async function cniTypes(host: ReadHost): Promise<string[]> {
  const names = (await host.list(CNI_FOLDER)).filter((name) => /\.(conf|conflist|json)$/.test(name));
  const texts = await Promise.all(names.map((name) => host.readText(`${CNI_FOLDER}/${name}`)));
  return [...texts.join().matchAll(/"type"\s*:\s*"([^"]+)"/g)].flatMap(([, type]) => type ?? []);
}

type Data = Partial<Record<string, string>>;

/** Describes a cluster for adoption. It runs on a control plane. */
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

/** Gives the address that the text of a hosts file has for a name. */
export function addressIn(hostsFile: string, name: string): string | undefined {
  const lines = hostsFile.split("\n").map((line) => line.replace(/#.*/, "").trim().toLowerCase().split(/\s+/));
  return lines.find(([, ...names]) => names.includes(name))?.[0];
}
