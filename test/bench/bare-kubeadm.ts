// The least that makes a cluster of lab hosts: no checks, no record, and a join that trusts any server.
import { join } from "node:path";
import { run } from "../lab/shell.ts";
import { ETCD_TAG, kubernetesBinaries, VERSIONS } from "../support/index.ts";

const containerdConfig = (pause) => `version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${pause}"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
registry.config_path = "/etc/containerd/certs.d"
cni.bin_dir = "/usr/lib/cni"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
`;

const KUBELET_FLAGS = [
  "--config=/var/lib/kubelet/config.yaml",
  "--kubeconfig=/etc/kubernetes/kubelet.conf",
  "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
];
const KUBELET_UNIT = `[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet ${KUBELET_FLAGS.join(" ")} $KUBELET_KUBEADM_ARGS
Restart=always
[Install]
WantedBy=multi-user.target
`;

const podSubnetOf = (host) => `10.233.${host.octet}.0/24`;

export function cniConfig(host) {
  const ipam = { type: "host-local", subnet: podSubnetOf(host) };
  const plugins = [{ type: "bridge", bridge: "cni0", isDefaultGateway: true, ipam }];
  return JSON.stringify({ cniVersion: "1.0.0", name: "routed", plugins });
}

function kubeadmConfig(endpoint, token) {
  const apiVersion = "kubeadm.k8s.io/v1beta4";
  const documents = [
    { apiVersion, kind: "InitConfiguration", bootstrapTokens: [{ token }] },
    {
      apiVersion,
      kind: "ClusterConfiguration",
      kubernetesVersion: VERSIONS.kubernetes,
      controlPlaneEndpoint: endpoint,
      etcd: { local: { imageTag: ETCD_TAG } },
      dns: { imageTag: VERSIONS.coredns },
      networking: { podSubnet: "10.233.0.0/18", serviceSubnet: "10.233.64.0/18" },
    },
    { apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration", conntrack: { maxPerCore: 0 } },
  ];
  return documents.map((document) => JSON.stringify(document)).join("\n---\n");
}

/** Gives the function that installs, which returns once every node is Ready. */
export async function bareKubeadm(hosts, registry) {
  const [first, ...workers] = hosts;
  const binaries = await kubernetesBinaries(VERSIONS.kubernetes);
  const kubeadm = (...args) => run([join(binaries, "kubeadm"), ...args]);
  const [pause] = /\S+pause\S+/.exec(
    await kubeadm("config", "images", "list", "--kubernetes-version", VERSIONS.kubernetes),
  );
  const token = await kubeadm("token", "generate");
  const endpoint = `${first.address}:6443`;
  const onFirst = (line) => first.exec(line, { env: { KUBECONFIG: "/etc/kubernetes/admin.conf" } });

  async function prepare(host) {
    for (const tool of ["kubeadm", "kubelet", "kubectl"]) {
      const copy = ["sh", "-c", 'from=$1; shift; "$@" <"$from"', "sh", join(binaries, tool)];
      await run([...copy, ...host.entry(), "sh", "-c", 'cat >"$0" && chmod 755 "$0"', `/usr/local/bin/${tool}`]);
    }
    await host.writeFile("/etc/containerd/config.toml", containerdConfig(pause));
    const mirror = `server = "${registry.url}"\n[host."${registry.url}"]\n`;
    await host.writeFile("/etc/containerd/certs.d/registry.k8s.io/hosts.toml", mirror);
    await host.writeFile("/etc/cni/net.d/10-routed.conflist", cniConfig(host));
    await host.writeFile("/etc/systemd/system/kubelet.service", KUBELET_UNIT);
    const peers = hosts.filter((peer) => peer !== host);
    await host.exec(`${peers.map((peer) => `ip route add ${podSubnetOf(peer)} via ${peer.address}`).join("\n")}
      sysctl -qw net.ipv4.ip_forward=1
      systemctl daemon-reload
      systemctl --quiet enable kubelet containerd
      systemctl restart containerd`);
  }

  return async () => {
    await Promise.all(hosts.map(prepare));
    await first.writeFile("/root/kubeadm.yaml", kubeadmConfig(endpoint, token));
    await first.exec(["kubeadm", "init", "--config", "/root/kubeadm.yaml"]);
    const joining = ["kubeadm", "join", endpoint, "--token", token, "--discovery-token-unsafe-skip-ca-verification"];
    await Promise.all(workers.map((worker) => worker.exec(joining)));
    // The lab's CoreDNS is older than one option in kubeadm's Corefile.
    await onFirst(`kubectl -n kube-system get configmap coredns -o yaml | sed '/disable /d' | kubectl replace -f -
      kubectl -n kube-system delete pods -l k8s-app=kube-dns --wait=false`);
    for (const { name } of hosts) await onFirst(`kubectl wait --for=create node/${name} --timeout=120s`);
    await onFirst("kubectl wait --for=condition=Ready nodes --all --timeout=120s");
  };
}
