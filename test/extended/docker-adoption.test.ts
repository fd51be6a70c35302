import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { stringify } from "yaml";
import { DOCKER_FOR_PODS, SHARED_DISK } from "../lab/plan.ts";
import { ETCD_TAG } from "../lab/versions.ts";
import { dockerPid } from "../support/docker.ts";
import { PATIENTLY, runtimesOf, startReplicas } from "../support/docker-cluster.ts";
import {
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  LabCluster,
  startRegistry,
  VERSIONS,
} from "../support/index.ts";

const kubernetes = VERSIONS.shimKubernetes;
const NETWORK = { podCIDR: "10.233.64.0/18", serviceCIDR: "10.233.0.0/18" };
const COREFILE = ".:53 {\n  health\n  ready\n  kubernetes cluster.local\n}\n";

/** Makes a one-node cluster on the host's Docker with bare kubeadm, and with Docker's default cgroup driver. */
async function buildByHand(host, registry) {
  const release = join(await downloadsFolder([kubernetes]), `dl.k8s.io/release/${kubernetes}/bin/linux/amd64`);
  for (const program of ["kubeadm", "kubelet", "kubectl"])
    await host.copyIn(join(release, program), `/usr/local/bin/${program}`);
  const apiVersion = "kubeadm.k8s.io/v1beta3";
  const documents = [
    {
      ...{ apiVersion, kind: "InitConfiguration" },
      localAPIEndpoint: { advertiseAddress: host.address },
      nodeRegistration: {
        taints: [],
        criSocket: "/var/run/dockershim.sock",
        kubeletExtraArgs: { "node-ip": host.address },
      },
    },
    {
      ...{ apiVersion, kind: "ClusterConfiguration", kubernetesVersion: kubernetes, imageRepository: registry.host },
      controlPlaneEndpoint: `${host.address}:6443`,
      networking: { podSubnet: NETWORK.podCIDR, serviceSubnet: NETWORK.serviceCIDR },
      etcd: { local: { imageTag: ETCD_TAG } },
      dns: { imageRepository: `${registry.host}/coredns`, imageTag: VERSIONS.coredns },
    },
    {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      cgroupDriver: "cgroupfs",
      ...SHARED_DISK,
    },
    { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration", conntrack: { maxPerCore: 0 } },
  ];
  const ipam = { type: "host-local", subnet: "10.233.64.0/24" };
  const plugins = [{ type: "bridge", bridge: "cni0", isDefaultGateway: true, ipam }];
  const [wrapper] = DOCKER_FOR_PODS.files;
  const files = {
    [wrapper.path]: wrapper.content,
    "/etc/docker/daemon.json": JSON.stringify({
      ...DOCKER_FOR_PODS.docker.config,
      "insecure-registries": [registry.host],
    }),
    "/etc/cni/net.d/10-theirs.conflist": JSON.stringify({ cniVersion: "0.4.0", name: "theirs", plugins }),
    "/root/kubeadm.yaml": documents.map((document) => stringify(document)).join("---\n"),
    "/root/dns.json": JSON.stringify({ data: { Corefile: COREFILE } }),
    "/etc/systemd/system/kubelet.service": `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
`,
  };
  for (const [path, content] of Object.entries(files)) await host.writeFile(path, content);
  await host.exec(`set -e
    chmod +x /usr/local/bin/kube* ${wrapper.path}
    mkdir -p /opt/cni && cp -a /usr/lib/cni /opt/cni/bin
    systemctl daemon-reload && systemctl restart docker
    kubeadm init --config /root/kubeadm.yaml --skip-phases=preflight
    export KUBECONFIG=/etc/kubernetes/admin.conf
    kubectl -n kube-system patch configmap coredns --patch-file /root/dns.json
    kubectl -n kube-system delete pod -l k8s-app=kube-dns --wait=false`);
}

// The tests share one cluster and run in order.
describeLab("a cluster that kubeadm built on Docker", () => {
  let lab, cluster, host, registry, url;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    registry = await startRegistry(lab, { kubernetes: [kubernetes] });
    host = await lab.up("node1", { variant: "docker" });
    await buildByHand(host, registry);
    const spec = {
      runtime: "docker",
      docker: undefined,
      files: undefined,
      registries: { [registry.host]: { plainHTTP: true } },
      kubernetes: {
        endpoint: `${host.address}:6443`,
        network: { ...NETWORK, plugin: "none", cniVersion: undefined },
        ...{ etcd: undefined, dns: undefined, kubeProxy: undefined },
      },
    };
    cluster = new LabCluster(lab, { hosts: [host], kubernetes, spec });
    url = await startReplicas(cluster, `${registry.host}/library/busybox:stable`);
  });

  afterAll(() => lab?.destroy());

  it("is not adopted by a plan for containerd", async () => {
    const { stderr } = await cluster.attempt("apply", { spec: { runtime: undefined } });
    expect(stderr).toContain("Set `runtime: docker`");
  });

  it("is adopted with no restart", async () => {
    const before = [await dockerPid(host), await host.output("pgrep --exact kube-apiserver")];
    await cluster.apply();
    expect([await dockerPid(host), await host.output("pgrep --exact kube-apiserver")]).toEqual(before);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("moves to containerd with the images that it has, once the plan has the kubelet's cgroup driver", async () => {
    const spec = { runtime: "containerd", mirrors: { "k8s.gcr.io": [registry.host] } };
    expect((await cluster.attempt("apply", { spec })).stderr).toContain("cgroupDriver is systemd in the plan");
    await registry.clearRequests();
    await cluster.apply({ spec: { ...spec, kubernetes: { kubelet: { config: { cgroupDriver: "cgroupfs" } } } } });
    expect(await runtimesOf(cluster)).toEqual(["containerd"]);
    await eventually(() => host.exec(["curl", "--fail", "--max-time", "3", url]), PATIENTLY);
    expect((await registry.requests()).filter(({ path }) => /kube-|busybox/.test(path))).toEqual([]);
    // Two replicas and two of CoreDNS: the addresses of the pods in Docker are free again.
    await eventually(
      async () => expect(await host.output("ls /var/lib/cni/networks/theirs | grep -c ^10")).toBe("4"),
      PATIENTLY,
    );
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });
});
