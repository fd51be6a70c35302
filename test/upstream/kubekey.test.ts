import { afterAll, beforeAll, expect, it } from "vitest";
import { routePods } from "../adoption/by-hand.ts";
import { createLab, eventually } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { buildWithKubeKey, NEW, OLD, PARTS } from "./kubekey-cluster.ts";

// The tests share one cluster and run in order.
describeUpstream("a cluster that KubeKey built", PARTS, () => {
  let lab, cluster, hosts, filesAt, kkctl, push, runs, get, before;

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
    ({ cluster, hosts, filesAt, kkctl, push, runs, get } = await buildWithKubeKey(lab, ["node1", "node2"]));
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
