import { mkdir, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { stringify } from "yaml";
import { networkPlugin } from "../adoption/by-hand.ts";
import { CONTAINERD_CONFIG } from "../lab/plan.ts";
import {
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  LabCluster,
  runKkctl,
  runtimeVersions,
  startRegistry,
  VERSIONS,
  webPod,
} from "../support/index.ts";
import { buildAsKubespray } from "./kubespray-layout.ts";

const { previousKubernetes: OLD, kubernetes: NEW } = VERSIONS;

// The tests share one cluster and run in order.
describeLab("a cluster that bare kubeadm made in Kubespray's layout", () => {
  let lab, registry, cluster, node1, folder;

  const kkctl = async (status, ...args) => {
    const { exitCode, stdout, stderr } = await runKkctl(args, { lab });
    expect(exitCode, stdout + stderr).toBe(status);
    return stdout;
  };
  /** Imports the inventory with these hosts, and lays over the plan what the lab needs for a new host. */
  const imported = async (hosts, version) => {
    const lines = hosts.map(({ name, address }) => `${name} ansible_host=${address} ip=${address}\n`).join("");
    const groups = "[kube_control_plane]\nnode1\n[etcd:children]\nkube_control_plane\n";
    await writeFile(join(folder, "inventory.ini"), `[kube_node]\n${lines}${groups}`);
    const [plan, overlay] = [join(folder, "plan.yaml"), join(folder, "lab.yaml")];
    await writeFile(plan, await kkctl(0, "import", folder, "-e", `kube_version=${version.slice(1)}`));
    const downloads = { folder: await downloadsFolder([version]) };
    const kubernetes = { network: { cniVersion: (await runtimeVersions()).cniPlugins } };
    await writeFile(overlay, stringify({ spec: { downloads, kubernetes, containerd: { config: CONTAINERD_CONFIG } } }));
    return `${plan},${overlay}`;
  };
  const runs = async (pod, node) => {
    await eventually(() => cluster.create(webPod(pod, node)));
    await cluster.kubectl(["wait", "--for=condition=Ready", `pod/${pod}`, "--timeout=180s"]);
  };
  const kubeletOf = async (node) =>
    JSON.parse(await cluster.kubectl(["get", "--raw", `/api/v1/nodes/${node}/proxy/configz`])).kubeletconfig;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD, NEW] });
    node1 = await lab.up("node1", { variant: "containerd" });
    cluster = new LabCluster(lab, { hosts: [node1] });
    folder = join(await lab.tempDir("inventory"), "mycluster");
    await mkdir(join(folder, "group_vars"), { recursive: true });
    const mirrors = [{ host: registry.url, capabilities: ["pull", "resolve"], skip_verify: false }];
    const variables = {
      ...{ ansible_user: "root", ansible_ssh_private_key_file: lab.sshKey },
      ...{ kube_network_plugin: "custom_cni", kube_proxy_mode: "iptables", kubelet_max_pods: 64 },
      containerd_registries_mirrors: ["docker.io", "registry.k8s.io"].map((prefix) => ({ prefix, mirrors })),
    };
    await writeFile(join(folder, "group_vars/all.yml"), stringify(variables));
    await Promise.all([buildAsKubespray(node1, registry), kkctl(0, "agent", "install", await imported([node1], OLD))]);
    await cluster.create(networkPlugin());
    await runs("workload", "node1");
    await cluster.kubectl(["-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=180s"]);
  });

  afterAll(() => lab?.destroy());

  it("is adopted from its inventory, with no container, kubelet or etcd restarted", async () => {
    const whatRuns = () =>
      node1.output(`ctr -n k8s.io tasks list | sort; systemctl show -p MainPID kubelet etcd
        sha256sum /etc/kubernetes/{*.conf,*.env,*.yaml,manifests/*,ssl/*.crt}`);
    const [plan, before] = [await imported([node1], OLD), await whatRuns()];
    await kkctl(0, "apply", plan);
    expect(await whatRuns()).toEqual(before);
    await kkctl(0, "diff", plan);
  });

  it("gains a worker with the DNS cache's address, the inventory's kubelet settings and a local balancer", async () => {
    const node2 = await lab.up("node2", { variant: "containerd" });
    const plan = await imported([node1, node2], OLD);
    await kkctl(0, "apply", plan);
    await runs("newcomer", "node2");
    expect(await kubeletOf("node2")).toMatchObject({ clusterDNS: ["169.254.25.10"], maxPods: 64 });
    // Only a kube-proxy that reaches the API on loopback writes this rule.
    await eventually(() => node2.exec("iptables-save -t nat | grep 10.233.0.1/32"));
    const peers = await node2.output("ss -Htnp state established '( dport = :6443 )' | awk '/kubelet/ {print $4}'");
    expect([...new Set(peers.split("\n"))]).toEqual(["127.0.0.1:6443"]);
    await kkctl(0, "diff", plan);
  });

  it("has its certificates renewed where Kubespray keeps them", async () => {
    const serial = () => node1.output("openssl x509 -noout -serial -in /etc/kubernetes/ssl/apiserver.crt");
    const before = await serial();
    await kkctl(0, "certs", "renew");
    expect(await serial()).not.toBe(before);
    expect(await node1.output("readlink /etc/kubernetes/pki")).toBe("/etc/kubernetes/ssl");
  });

  it("is upgraded, and its kubelet keeps its own file", async () => {
    await cluster.kubectl(["delete", "pods", "--all", "--grace-period=1"]);
    await kkctl(0, "apply", await imported(lab.hosts, NEW));
    const versions = await cluster.kubectl(["get", "nodes", "-o", "jsonpath={..nodeInfo.kubeletVersion}"]);
    expect(versions).toBe(`${NEW} ${NEW}`);
    expect(await kubeletOf("node1")).toMatchObject({ maxPods: 64 });
    expect(await cluster.kubectl(["-n", "kube-system", "get", "configmap/kube-proxy", "-o", "yaml"])).toContain(
      "server: https://127.0.0.1:6443",
    );
  });
});
