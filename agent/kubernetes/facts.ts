import { create, type MessageInitShape } from "@bufbuild/protobuf";
import type { KubernetesFactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { type EtcdAccess, EtcdAccessSchema } from "../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { K3S_ADMIN_KUBECONFIG } from "../../shared/k3s.ts";
import {
  ADMIN_KUBECONFIG,
  CA_CERTIFICATE,
  ETCD_JOINED,
  KUBELET_KUBECONFIG,
  manifestOf,
  PKI,
} from "../../shared/kubeadm.ts";
import { ETCD_FOLDER } from "../../shared/product.ts";
import type { Host } from "../host/host.ts";
import { k3sFacts } from "../resources/k3s/facts.ts";
import { publicKeyHash } from "./ca.ts";
import { certificateExpiries } from "./certificates.ts";
import { apiView, etcdView, k3sEtcdView } from "./cluster-view.ts";
import { readEnlistment } from "./enlistment.ts";

// Upstream's folder, Debian's and Fedora's.
const CNI_FOLDERS = ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"];
const CNI_PLUGINS = ["bridge", "host-local", "loopback", "portmap"];

type Facts = MessageInitShape<typeof KubernetesFactsSchema>;

export async function kubernetesFacts(host: Host): Promise<Facts> {
  if (host.confined) return {};
  const facts = await factsOnDisk(host);
  const { controlPlane, k3s, stackedEtcd, etcdMember } = facts;
  const pki = etcdMember ? `${ETCD_FOLDER}/pki` : stackedEtcd && PKI;
  const [api, etcd] = await Promise.all([
    controlPlane ? apiView(host, k3s ? K3S_ADMIN_KUBECONFIG : ADMIN_KUBECONFIG) : undefined,
    controlPlane && k3s ? k3sEtcdView(host) : pki ? etcdView(host, await ownMember(host, pki)) : undefined,
  ]);
  return Object.assign(facts, { api, etcd });
}

/** A stacked member's flags are the plan's to change, or an adopted cluster's own. */
async function ownMember(host: Host, pki: string): Promise<EtcdAccess> {
  const manifest = (await host.readText(manifestOf("etcd"))) ?? "";
  return create(EtcdAccessSchema, {
    url: /--advertise-client-urls=(https:[^\s,"']+)/.exec(manifest)?.[1] ?? "https://127.0.0.1:2379",
    caFile: `${pki}/etcd/ca.crt`,
    certFile: `${pki}/etcd/healthcheck-client.crt`,
    keyFile: `${pki}/etcd/healthcheck-client.key`,
  });
}

async function factsOnDisk(host: Host): Promise<Facts> {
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
