import type { MessageInitShape } from "@bufbuild/protobuf";
import type { KubernetesFactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { CA_CERTIFICATE, ETCD_JOINED, KUBELET_KUBECONFIG, manifestOf } from "../../shared/kubeadm.ts";
import type { Host } from "../host/host.ts";
import { k3sFacts } from "../resources/k3s/facts.ts";
import { publicKeyHash } from "./ca.ts";
import { certificateExpiries } from "./certificates.ts";
import { readEnlistment } from "./enlistment.ts";

// Upstream's folder, Debian's and Fedora's.
const CNI_FOLDERS = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const CNI_PLUGINS = ["bridge", "host-local", "loopback", "portmap"];

export async function kubernetesFacts(host: Host): Promise<MessageInitShape<typeof KubernetesFactsSchema>> {
  if (host.confined) return {};
  const [enlistment, kubeconfig, apiServer, ca, cniPluginDirs] = await Promise.all([
    readEnlistment(host),
    host.stat(KUBELET_KUBECONFIG),
    host.readText(manifestOf("kube-apiserver")),
    host.read(CA_CERTIFICATE),
    cniFolders(host),
  ]);
  const joined = enlistment ? enlistment.finished : kubeconfig !== undefined;
  const etcdMember = (await host.stat(ETCD_JOINED)) !== undefined;
  const common = {
    cniPluginDirs,
    etcdMember,
    certificateExpiries: joined || etcdMember ? await certificateExpiries(host) : {},
  };
  if (!joined) return { ...common, ...(await k3sFacts(host)) };
  return {
    ...common,
    joined,
    managed: enlistment !== undefined,
    stackedEtcd: (await host.stat(manifestOf("etcd"))) !== undefined,
    controlPlane: apiServer !== undefined,
    apiServerVersion: /^\s*image: \S+:(v\d+\.\d+\.\d+\S*)$/m.exec(apiServer ?? "")?.[1],
    kubeletVersion: await kubeletVersion(host),
    caHash: ca && publicKeyHash(ca),
  };
}

async function cniFolders(host: Host): Promise<string[]> {
  const listings = await Promise.all(CNI_FOLDERS.map((folder) => host.list(folder)));
  return CNI_FOLDERS.filter((_, index) => CNI_PLUGINS.every((plugin) => listings[index]?.includes(plugin)));
}

async function kubeletVersion(host: Host): Promise<string> {
  const path = await host.which("kubelet");
  if (!path) return "";
  return /v\d+\.\d+\.\d+\S*/.exec(await host.versionText(path))?.[0] ?? "";
}
