import { join } from "node:path";
import { stringify } from "yaml";
import { BUSYBOX_IMAGE, downloadsFolder, kubernetesImages, VERSIONS } from "../support/index.ts";
import { ENDPOINT } from "./kubekey-file.ts";

const ETCD_PKI = "/etc/ssl/etcd/ssl";
const CRI = 'plugins."io.containerd.grpc.v1.cri"';
const { previousKubernetes: kubernetes, etcd } = VERSIONS;

const containerdConfig = (registry, pause) => `version = 2
[${CRI}]
sandbox_image = "${pause}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
[${CRI}.cni]
bin_dir = "/usr/lib/cni"
[${CRI}.containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
${["docker.io", "registry.k8s.io", "quay.io"].map((name) => `[${CRI}.registry.mirrors."${name}"]\nendpoint = ["${registry.url}"]\n`).join("")}`;

const etcdUnit = (address) => `[Service]
Type=notify
Environment=ETCD_NAME=etcd-node1 ETCD_DATA_DIR=/var/lib/etcd ETCD_CLIENT_CERT_AUTH=true
Environment=ETCD_LISTEN_CLIENT_URLS=https://${address}:2379 ETCD_ADVERTISE_CLIENT_URLS=https://${address}:2379
Environment=ETCD_CERT_FILE=${ETCD_PKI}/etcd/server.crt ETCD_KEY_FILE=${ETCD_PKI}/etcd/server.key
Environment=ETCD_TRUSTED_CA_FILE=${ETCD_PKI}/etcd/ca.crt
ExecStart=/usr/local/bin/etcd
`;

const KUBELET_DROP_IN = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
  --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS --node-ip=ADDRESS
`;

function kubeadmConfig(address, fields) {
  const apiVersion = "kubeadm.k8s.io/v1beta4";
  const documents = [
    {
      apiVersion,
      kind: "InitConfiguration",
      localAPIEndpoint: { advertiseAddress: address },
      nodeRegistration: { taints: [] },
    },
    { apiVersion, kind: "ClusterConfiguration", kubernetesVersion: kubernetes, ...fields },
    {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      ...{ clusterDNS: ["169.254.25.10"], maxPods: 110, podPidsLimit: 10_000, containerLogMaxSize: "5Mi" },
    },
    {
      apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
      kind: "KubeProxyConfiguration",
      ...{ mode: "iptables", conntrack: { maxPerCore: 0 } },
    },
  ];
  return documents.map((document) => stringify(document)).join("---\n");
}

/** Stands in for a network plugin: as a real one does, it brings each node its CNI configuration. */
export function networkPlugin() {
  const ipam = { type: "host-local", subnet: "10.233.SUBNET.0/24" };
  const config = { cniVersion: "0.4.0", name: "theirs", type: "bridge", bridge: "cni0", isDefaultGateway: true, ipam };
  const script = `echo "$CONFIG" | sed "s/SUBNET/$((64 + $(echo $IP | cut -d. -f4)))/" >/cni/10-theirs.conf; exec sleep 9999`;
  const env = [
    { name: "CONFIG", value: JSON.stringify(config) },
    { name: "IP", valueFrom: { fieldRef: { fieldPath: "status.hostIP" } } },
  ];
  const volumeMounts = [{ name: "cni", mountPath: "/cni" }];
  const spec = {
    hostNetwork: true,
    tolerations: [{ operator: "Exists" }],
    containers: [{ name: "install", image: BUSYBOX_IMAGE, command: ["sh", "-c", script], env, volumeMounts }],
    volumes: [{ name: "cni", hostPath: { path: "/etc/cni/net.d", type: "DirectoryOrCreate" } }],
  };
  const labels = { app: "network" };
  return {
    apiVersion: "apps/v1",
    kind: "DaemonSet",
    metadata: { name: "network", namespace: "kube-system" },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  };
}

/** Gives each host a route to the others' pods, which that stand-in does not. */
export async function routePods(hosts) {
  for (const host of hosts) {
    for (const { address } of hosts.filter((other) => other !== host)) {
      await host.exec(`ip route replace 10.233.${64 + Number(address.split(".")[3])}.0/24 via ${address}`);
    }
  }
}

/** Puts the previous release of Kubernetes, and etcd, in /usr/local/bin. */
export async function installPrograms(host) {
  const downloads = await downloadsFolder([kubernetes]);
  for (const program of ["kubeadm", "kubelet", "kubectl"]) {
    await host.copyIn(
      join(downloads, `dl.k8s.io/release/${kubernetes}/bin/linux/amd64`, program),
      `/usr/local/bin/${program}`,
    );
  }
  const release = `etcd-${etcd}-linux-amd64`;
  await host.copyIn(
    join(downloads, `github.com/etcd-io/etcd/releases/download/${etcd}/${release}.tar.gz`),
    "/tmp/etcd.tgz",
  );
  await host.exec(`set -e
    chmod +x /usr/local/bin/kube*
    tar -xzf /tmp/etcd.tgz -C /usr/local/bin --strip-components=1 ${release}/etcd`);
}

/** Makes a one-node cluster of the previous release with bare kubeadm, laid out as KubeKey does: etcd under systemd, and inline mirrors. */
export async function buildByHand(host, registry) {
  const { address } = host;
  await installPrograms(host);
  const pause = (await kubernetesImages(kubernetes)).find(({ source }) => source.includes("/pause:")).source;
  const external = {
    endpoints: [`https://${address}:2379`],
    caFile: `${ETCD_PKI}/etcd/ca.crt`,
    certFile: `${ETCD_PKI}/etcd/server.crt`,
    keyFile: `${ETCD_PKI}/etcd/server.key`,
  };
  const files = {
    "/etc/containerd/config.toml": containerdConfig(registry, pause),
    "/etc/systemd/system/etcd.service": etcdUnit(address),
    "/etc/systemd/system/kubelet.service":
      "[Service]\nExecStart=/usr/local/bin/kubelet\nRestart=always\nRestartSec=1\n",
    "/etc/systemd/system/kubelet.service.d/10-kubeadm.conf": KUBELET_DROP_IN.replace("ADDRESS", address),
    "/tmp/etcd-certificates.yaml": kubeadmConfig(address, { certificatesDir: ETCD_PKI }),
    "/etc/kubernetes/kubeadm-config.yaml": kubeadmConfig(address, {
      controlPlaneEndpoint: `${ENDPOINT}:6443`,
      networking: { podSubnet: "10.233.64.0/18", serviceSubnet: "10.233.0.0/18" },
      apiServer: { extraArgs: [{ name: "event-ttl", value: "2h" }] },
      etcd: { external },
    }),
  };
  for (const [path, content] of Object.entries(files)) await host.writeFile(path, content);
  await host.exec(`set -e
    printf '# kubekey hosts BEGIN\\n${address} ${host.name} ${ENDPOINT}\\n# kubekey hosts END\\n' >>/etc/hosts
    echo 1 >/proc/sys/net/ipv4/ip_forward
    for name in etcd-ca etcd-server; do kubeadm init phase certs $name --config /tmp/etcd-certificates.yaml; done
    systemctl daemon-reload
    systemctl restart containerd etcd
    kubeadm init --config /etc/kubernetes/kubeadm-config.yaml --skip-phases=preflight,addon/coredns`);
}
