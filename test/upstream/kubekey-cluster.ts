import { basename } from "node:path";
import { expect } from "vitest";
import { networkPlugin, routePods } from "../adoption/by-hand.ts";
import { kubekeyFile, kubekeyFiles } from "../adoption/kubekey-file.ts";
import { merge } from "../lab/plan.ts";
import {
  BUSYBOX_IMAGE,
  downloadsFolder,
  eventually,
  kubernetesImages,
  LabCluster,
  startRegistry,
  VERSIONS,
  webPod,
} from "../support/index.ts";
import { hostForKubeKey, KUBEKEY_3, unpackKubeKey } from "./kubekey.ts";
import { UPSTREAM } from "./location.ts";

export const { previousKubernetes: OLD, kubernetes: NEW } = VERSIONS;

/** What KubeKey downloads beside Kubernetes. It checks each file against a digest that it has built in. */
export const DOWNLOADS = [
  "get.helm.sh/helm-v3.18.5-linux-amd64.tar.gz",
  "github.com/containernetworking/plugins/releases/download/v1.2.0/cni-plugins-linux-amd64-v1.2.0.tgz",
  "github.com/kubernetes-sigs/cri-tools/releases/download/v1.29.0/crictl-v1.29.0-linux-amd64.tar.gz",
  "github.com/coreos/etcd/releases/download/v3.5.24/etcd-v3.5.24-linux-amd64.tar.gz",
  "github.com/containerd/containerd/releases/download/v1.7.13/containerd-1.7.13-linux-amd64.tar.gz",
  "github.com/opencontainers/runc/releases/download/v1.1.12/runc.amd64",
  ...["kubeadm", "kubelet", "kubectl"].map((name) => `dl.k8s.io/release/${OLD}/bin/linux/amd64/${name}`),
];

/** KubeKey has no field for the two settings that containerd needs on a lab host. */
const LAB_SETTINGS = `[Service]
ExecStartPre=sh -c 'grep -q restrict_oom /etc/containerd/config.toml || sed -i "/sandbox_image/a restrict_oom_score_adj = true\\\\\\\\ndisable_hugetlb_controller = true" /etc/containerd/config.toml'
`;

export const PARTS = { files: [KUBEKEY_3, ...DOWNLOADS] };

/** What KubeKey's file needs on lab hosts. It leaves the pod network to the caller. */
export const labSpec = (registry, version) => ({
  kubernetes: {
    ...{ version, proxyMode: "iptables", nodelocaldns: false },
    kubeProxyConfiguration: { conntrack: { maxPerCore: 0 } },
  },
  network: { plugin: "none" },
  registry: { privateRegistry: registry.host, namespaceOverride: "mirrored", insecureRegistries: [registry.host] },
});

export const addLabSettings = (host) =>
  host.writeFile("/etc/systemd/system/containerd.service.d/lab.conf", LAB_SETTINGS);

/** Puts a release's images where `labSpec` has KubeKey look for them. */
export async function pushForKubeKey(registry, version) {
  // KubeKey has tags of its own for these.
  const tags = { pause: "pause:3.9", coredns: "coredns:1.9.3", etcd: "etcd:v3.5.24" };
  for (const image of await kubernetesImages(version)) {
    const name = basename(image.source);
    await registry.addImage(`mirrored/${tags[name.split(":")[0]] ?? name}`, image);
  }
}

/** Gives the function that runs `kk create cluster`, whose downloads are copies of the folder's files. */
export async function clusterCreation(lab, hosts, spec) {
  const download = `sh -c 'cp "$2/\${1#https://}" "$0"' %s %s ${UPSTREAM}`;
  const [kk, file] = [await unpackKubeKey(lab, KUBEKEY_3), await kubekeyFile(lab, hosts, spec)];
  return () => lab.exec([kk, "create", "cluster", "--yes", "--filename", file, "--download-cmd", download]);
}

/** Has KubeKey build a cluster of the previous release, from a private registry, with `spec` merged over its file. */
export async function buildWithKubeKey(lab, names, spec = {}, overlay = {}) {
  const registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD] });
  const hosts = [];
  const cluster = new LabCluster(lab, { hosts });
  const specAt = (version) => merge(labSpec(registry, version), spec);
  const filesAt = async (version) =>
    kubekeyFiles(lab, hosts, {
      spec: specAt(version),
      overlay: merge(
        {
          containerd: { version: undefined, runcVersion: undefined },
          downloads: { folder: await downloadsFolder([version]) },
          kubernetes: { network: { plugin: undefined }, dns: undefined, etcd: undefined },
        },
        overlay,
      ),
    });
  const kkctl = async (status, ...args) => {
    const { exitCode, stdout, stderr } = await cluster.kkctl(...args);
    expect(exitCode, `${stdout}\n${stderr}`).toBe(status);
    return `${stdout}\n${stderr}`;
  };
  const push = (version) => pushForKubeKey(registry, version);
  const busybox = `${registry.host}/library/busybox:stable`;
  const create = (object) => cluster.create(JSON.parse(JSON.stringify(object).replace(BUSYBOX_IMAGE, busybox)));
  const runs = async (pod, node) => {
    await eventually(() => create(webPod(pod, node)));
    await cluster.kubectl(["wait", "--for=condition=Ready", `pod/${pod}`, "--timeout=180s"]);
  };
  const get = (what, template) => cluster.kubectl(["-n", "kube-system", "get", what, "-o", `jsonpath=${template}`]);

  await push(OLD);
  for (const name of names) {
    const host = await hostForKubeKey(lab, name);
    await host.exec("apt-get update && apt-get install --yes conntrack socat iptables");
    await addLabSettings(host);
    hosts.push(host);
  }
  const createCluster = await clusterCreation(lab, hosts, specAt(OLD));
  await createCluster();
  await create(networkPlugin());
  await routePods(hosts);
  await cluster.kubectl(["wait", "--for=condition=Ready", "nodes", "--all", "--timeout=120s"]);
  return { cluster, hosts, filesAt, kkctl, push, create, runs, get };
}
