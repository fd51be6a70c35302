import { basename } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { networkPlugin, routePods } from "../adoption/by-hand.ts";
import { kubekeyFile, kubekeyFiles } from "../adoption/kubekey-file.ts";
import {
  BUSYBOX_IMAGE,
  createLab,
  downloadsFolder,
  eventually,
  kubernetesImages,
  LabCluster,
  runKkctl,
  startRegistry,
  VERSIONS,
  webPod,
} from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { hostForKubeKey, KUBEKEY_3, unpackKubeKey } from "./kubekey.ts";
import { UPSTREAM } from "./location.ts";

const { previousKubernetes: OLD, kubernetes: NEW } = VERSIONS;

/** What KubeKey downloads beside Kubernetes. It checks each file against a digest that it has built in. */
const DOWNLOADS = [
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

// The tests share one cluster and run in order.
describeUpstream("a cluster that KubeKey built", { files: [KUBEKEY_3, ...DOWNLOADS] }, () => {
  let lab, registry, cluster, hosts, before;

  const specAt = (version) => ({
    kubernetes: {
      ...{ version, proxyMode: "iptables", nodelocaldns: false },
      kubeProxyConfiguration: { conntrack: { maxPerCore: 0 } },
    },
    network: { plugin: "none" },
    registry: {
      ...{ privateRegistry: registry.host, namespaceOverride: "mirrored" },
      insecureRegistries: [registry.host],
    },
  });
  const filesAt = async (version) =>
    kubekeyFiles(lab, hosts, {
      spec: specAt(version),
      overlay: {
        containerd: { version: undefined, runcVersion: undefined },
        downloads: { folder: await downloadsFolder([version]) },
        kubernetes: { network: { plugin: undefined }, dns: undefined, etcd: undefined },
      },
    });
  const kkctl = async (status, ...args) => {
    const { exitCode, stdout, stderr } = await runKkctl(args, { lab });
    expect(exitCode, stdout + stderr).toBe(status);
    return `${stdout}\n${stderr}`;
  };
  const push = async (version) => {
    // KubeKey has tags of its own for these two.
    const names = { pause: "pause:3.9", coredns: "coredns:1.9.3" };
    for (const image of await kubernetesImages(version)) {
      const name = basename(image.source);
      await registry.addImage(`mirrored/${names[name.split(":")[0]] ?? name}`, image);
    }
  };
  const create = (object) =>
    cluster.create(
      JSON.parse(JSON.stringify(object).replace(BUSYBOX_IMAGE, `${registry.host}/library/busybox:stable`)),
    );
  const runs = async (pod, node) => {
    await eventually(() => create(webPod(pod, node)));
    await cluster.kubectl(["wait", "--for=condition=Ready", `pod/${pod}`, "--timeout=180s"]);
  };
  const get = (what, template) => cluster.kubectl(["-n", "kube-system", "get", what, "-o", `jsonpath=${template}`]);
  const processes = () =>
    Promise.all(
      hosts
        .slice(0, 2)
        .map((host) => host.output("ctr -n k8s.io tasks list | sort; systemctl show -p MainPID kubelet etcd")),
    );
  const leftAlone = async () => ({
    dns: await get("deployment/coredns", "{.metadata.generation}"),
    corefile: await get("configmap/coredns", "{.data}"),
    services: await get("services", "{.items[*].metadata.name}"),
    etcd: await hosts[0].output("systemctl show -p MainPID etcd"),
  });

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD] });
    await push(OLD);
    hosts = [await hostForKubeKey(lab, "node1"), await hostForKubeKey(lab, "node2")];
    for (const host of hosts) {
      await host.exec("apt-get update && apt-get install --yes conntrack socat iptables");
      await host.writeFile("/etc/systemd/system/containerd.service.d/lab.conf", LAB_SETTINGS);
    }
    const download = `sh -c 'cp "$2/\${1#https://}" "$0"' %s %s ${UPSTREAM}`;
    const file = await kubekeyFile(lab, hosts, specAt(OLD));
    const kk = await unpackKubeKey(lab, KUBEKEY_3);
    await lab.exec([kk, "create", "cluster", "--yes", "--filename", file, "--download-cmd", download]);

    cluster = new LabCluster(lab, { hosts });
    await create(networkPlugin());
    await routePods(hosts);
    await runs("workload", "node2");
    for (const name of ["daemonset/network", "daemonset/kube-proxy", "deployment/coredns"]) {
      await cluster.kubectl(["-n", "kube-system", "rollout", "status", name, "--timeout=180s"]);
    }
    await eventually(async () => expect(await get("pods", "{.items[*].metadata.deletionTimestamp}")).toBe(""), {
      timeout: 90_000,
    });
    before = await processes();
  });

  afterAll(() => lab?.destroy());

  it("runs the images that kkctl lists for the same file", async () => {
    const listed = await kkctl(0, "images", "list", await filesAt(OLD));
    const pulled = await hosts[0].output("ctr -n k8s.io images list --quiet | grep /mirrored/ | grep -v @");
    expect(listed.match(/\S+\/mirrored\/\S+/g).sort()).toEqual(pulled.split("\n").sort());
  });

  it("is adopted from that file with nothing restarted", async () => {
    const plan = await filesAt(OLD);
    await kkctl(0, "agent", "install", plan);
    expect(await kkctl(3, "diff", plan)).toContain("adopt the node as it runs");
    expect(await kkctl(0, "apply", plan)).not.toContain("keeps its own in place of");
    expect(await processes()).toEqual(before);
    await kkctl(0, "diff", plan);
  });

  it("gains a worker", async () => {
    hosts.push(await lab.up("node3", { variant: "containerd" }));
    await kkctl(0, "apply", await filesAt(OLD));
    await routePods(hosts);
    await runs("newcomer", "node3");
    expect(await processes()).toEqual(before);
  });

  it("is not upgraded until the registry has the new images", async () => {
    expect(await kkctl(1, "apply", await filesAt(NEW))).toContain(`mirrored/kube-apiserver:${NEW}`);
    expect(await processes()).toEqual(before);
  });

  it("is upgraded, with its DNS and etcd left alone", async () => {
    await push(NEW);
    const [plan, kept] = [await filesAt(NEW), await leftAlone()];
    await cluster.kubectl(["delete", "pods", "--all"]);
    await kkctl(0, "apply", plan);
    expect(await get("nodes", "{.items[*].status.nodeInfo.kubeletVersion}")).toBe([NEW, NEW, NEW].join(" "));
    expect(JSON.parse(await cluster.kubectl(["get", "--raw", "/version"])).gitVersion).toBe(NEW);
    expect(await get("pods", "{.items[*].spec.containers[*].image}")).not.toContain(OLD);
    expect(await leftAlone()).toEqual(kept);
    await runs("after", "node2");
    const lookup = ["nslookup", "kubernetes.default.svc.cluster.local"];
    expect(await cluster.kubectl(["exec", "after", "--", ...lookup])).toContain("10.233.0.1");
    await kkctl(0, "diff", plan);
  });
});
