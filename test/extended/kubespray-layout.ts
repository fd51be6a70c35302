import { stringify } from "yaml";
import { installPrograms } from "../adoption/by-hand.ts";
import { kubernetesImages, VERSIONS } from "../support/index.ts";

const { previousKubernetes: VERSION } = VERSIONS;
const SSL = "/etc/kubernetes/ssl";
const ETCD = "/etc/ssl/etcd/ssl";

/** Lab hosts share the machine's disk, which may be fuller than a kubelet likes. */
const ROOMY = {
  evictionHard: { "nodefs.available": "1%", "imagefs.available": "1%" },
  imageGCHighThresholdPercent: 100,
};

const containerdConfig = (pause) => `version = 3
root = "/var/lib/containerd"
state = "/run/containerd"
oom_score = 0
[grpc]
max_recv_message_size = 16777216
[debug]
address = ""
level = "info"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni" }
[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
[plugins."io.containerd.cri.v1.images"]
snapshotter = "overlayfs"
pinned_images = { sandbox = "${pause}" }
registry = { config_path = "/etc/containerd/certs.d" }
`;

const kubeadmDocuments = ({ address, name }, fields) =>
  [
    {
      apiVersion: "kubeadm.k8s.io/v1beta4",
      kind: "InitConfiguration",
      localAPIEndpoint: { advertiseAddress: address },
      nodeRegistration: { name, taints: [], criSocket: "unix:///var/run/containerd/containerd.sock" },
    },
    { apiVersion: "kubeadm.k8s.io/v1beta4", kind: "ClusterConfiguration", kubernetesVersion: VERSION, ...fields },
    {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      clusterDNS: ["169.254.25.10"],
      ...ROOMY,
    },
    {
      apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
      kind: "KubeProxyConfiguration",
      mode: "iptables",
      conntrack: { maxPerCore: 0 },
    },
  ]
    .map((document) => stringify(document))
    .join("---\n");

/**
 * Makes a one-node cluster with bare kubeadm, laid out as Kubespray does: certificates in ssl behind a link, a kubelet
 * that ignores kubeadm's files, etcd under systemd, hosts.toml files, and kube-proxy led to a balancer on loopback.
 */
export async function buildAsKubespray(host, registry) {
  const { address, name } = host;
  await installPrograms(host);
  const pause = (await kubernetesImages(VERSION)).find(({ source }) => source.includes("/pause:")).source;
  const [caFile, certFile, keyFile] = ["ca.crt", "server.crt", "server.key"].map((file) => `${ETCD}/etcd/${file}`);
  const client = `https://${address}:2379`;
  const mirror = (prefix) => [
    `/etc/containerd/certs.d/${prefix}/hosts.toml`,
    `server = "https://${prefix}"\n[host."${registry.url}"]\ncapabilities = ["pull","resolve"]\nskip_verify = false\n`,
  ];
  const files = {
    "/etc/containerd/config.toml": containerdConfig(pause),
    ...Object.fromEntries(["docker.io", "registry.k8s.io"].map(mirror)),
    "/etc/etcd.env": `ETCD_NAME=etcd1\nETCD_DATA_DIR=/var/lib/etcd\nETCD_CLIENT_CERT_AUTH=true
ETCD_LISTEN_CLIENT_URLS=${client}\nETCD_ADVERTISE_CLIENT_URLS=${client}
ETCD_TRUSTED_CA_FILE=${caFile}\nETCD_CERT_FILE=${certFile}\nETCD_KEY_FILE=${keyFile}\n`,
    "/etc/systemd/system/etcd.service":
      "[Service]\nType=notify\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd\n",
    "/etc/kubernetes/kubelet.env": `KUBELET_ARGS="--v=2 --node-ip=${address} --hostname-override=${name} --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --config=/etc/kubernetes/kubelet-config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf"\n`,
    "/etc/systemd/system/kubelet.service":
      "[Service]\nEnvironmentFile=/etc/kubernetes/kubelet.env\nExecStart=/usr/local/bin/kubelet $KUBELET_ARGS\nRestart=always\nRestartSec=1\n",
    "/etc/kubernetes/kubelet-config.yaml": stringify({
      ...{ apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration" },
      authentication: { x509: { clientCAFile: `${SSL}/ca.crt` } },
      ...{ staticPodPath: "/etc/kubernetes/manifests", cgroupDriver: "systemd", rotateCertificates: true },
      ...{ containerRuntimeEndpoint: "unix:///var/run/containerd/containerd.sock", failSwapOn: false },
      ...{ maxPods: 64, clusterDomain: "cluster.local", clusterDNS: ["169.254.25.10"], ...ROOMY },
    }),
    "/tmp/etcd-certificates.yaml": kubeadmDocuments(host, { certificatesDir: ETCD }),
    "/etc/kubernetes/kubeadm-config.yaml": kubeadmDocuments(host, {
      ...{ clusterName: "cluster.local", controlPlaneEndpoint: `${address}:6443`, certificatesDir: SSL },
      networking: { podSubnet: "10.233.64.0/18", serviceSubnet: "10.233.0.0/18" },
      apiServer: { certSANs: ["localhost", "127.0.0.1", name] },
      controllerManager: { extraArgs: [{ name: "node-cidr-mask-size-ipv4", value: "24" }] },
      etcd: { external: { endpoints: [client], caFile, certFile, keyFile } },
      dns: { disabled: true },
    }),
  };
  for (const [path, content] of Object.entries(files)) await host.writeFile(path, content);
  await host.exec(`set -e
    mkdir -p ${SSL} && ln -s ${SSL} /etc/kubernetes/pki
    echo 1 >/proc/sys/net/ipv4/ip_forward
    kubeadm init phase certs etcd-ca --config /tmp/etcd-certificates.yaml
    kubeadm init phase certs etcd-server --config /tmp/etcd-certificates.yaml
    systemctl daemon-reload && systemctl restart containerd etcd
    kubeadm init --config /etc/kubernetes/kubeadm-config.yaml --skip-phases=preflight,addon/coredns
    export KUBECONFIG=/etc/kubernetes/admin.conf
    sed -i 's#server:.*#server: https://127.0.0.1:6443#' /etc/kubernetes/{admin,kubelet}.conf
    systemctl restart kubelet
    kubectl -n kube-system get configmap kube-proxy -o yaml | sed 's#server:.*#server: https://127.0.0.1:6443#' | kubectl replace -f -`);
}
