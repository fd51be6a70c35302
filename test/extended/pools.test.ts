import { afterAll, beforeAll, expect, it } from "vitest";
import { kubeletConfigOf } from "../cluster/effect.ts";
import { createLab, describeLab, eventually, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";

const FILE = "/etc/kkctl/kubelet.yaml";
const TAINT = { key: "gpu", effect: "NoSchedule" };
const MASTERS = { name: "masters", select: { roles: ["control-plane"] }, kubelet: { config: { maxPods: 20 } } };
const GPU = {
  name: "gpu",
  select: { labels: { gpu: "true" } },
  kubelet: { config: { maxPods: 32 }, extraArgs: { "registry-qps": "9" } },
  taints: [TAINT],
};

// The tests share one cluster and run in order. The node that makes the cluster is in a pool itself.
describeLab("pools in a cluster", () => {
  let lab, cluster, controlPlane, worker;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, {
      port: 5000,
      kubernetes: [VERSIONS.previousKubernetes, VERSIONS.kubernetes],
    });
    [controlPlane, worker] = await Promise.all(["cp", "w1"].map((name) => lab.up(name, { variant: "containerd" })));
    cluster = new LabCluster(lab, {
      hosts: [controlPlane, worker],
      kubernetes: VERSIONS.previousKubernetes,
      registry,
      nodes: { w1: { labels: { gpu: "true" } } },
      spec: { pools: [MASTERS, GPU], kubernetes: { network: { check: false }, kubelet: { config: { maxPods: 50 } } } },
    });
  });

  afterAll(() => lab?.destroy());

  const running = (node) =>
    eventually(async () => {
      const { maxPods, registryPullQPS } = await kubeletConfigOf(cluster, node);
      const { spec } = JSON.parse(await cluster.kubectl(["get", "node", node, "-o", "json"]));
      return { maxPods, registryPullQPS, taints: (spec.taints ?? []).filter(({ key }) => key === TAINT.key) };
    });
  const expectPoolsInEffect = async () => {
    expect(await running("cp")).toEqual({ maxPods: 20, registryPullQPS: 5, taints: [] });
    expect(await running("w1")).toEqual({ maxPods: 32, registryPullQPS: 9, taints: [TAINT] });
    const shared = await cluster.kubectl(["get", "configmap", "kubelet-config", "-n", "kube-system", "-o", "yaml"]);
    expect(shared).toContain("maxPods: 50");
  };

  it("gives each kubelet its pool's settings, and the cluster's shared ones none", async () => {
    await cluster.apply();
    await expectPoolsInEffect();
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("sees a kubelet that runs with the plan's value in place of its pool's, and mends it in an upgrade", async () => {
    const planned = await worker.readFile(FILE);
    await worker.writeFile(FILE, planned.replace("maxPods: 32", "maxPods: 50"));
    await worker.exec("systemctl restart kubelet");
    await eventually(async () => expect((await running("w1")).maxPods).toBe(50));
    await worker.writeFile(FILE, planned);
    expect(await cluster.attempt("diff")).toMatchObject({
      exitCode: 3,
      stdout: expect.stringMatching(/- maxPods: 50\s+\+ maxPods: 32/),
    });

    await cluster.apply({ kubernetes: VERSIONS.kubernetes });
    expect(await worker.output("kubelet --version")).toContain(VERSIONS.kubernetes);
    await expectPoolsInEffect();
  });

  it("rolls back a pool's setting that the kubelet refuses, and takes it with the hook that the guide names", async () => {
    const config = { ...GPU.kubelet.config, cpuManagerPolicy: "static", reservedSystemCPUs: "0" };
    const pools = [MASTERS, { ...GPU, kubelet: { ...GPU.kubelet, config } }];
    const failed = await cluster.attempt("apply", { spec: { pools, rollout: { healthTimeout: "30s" } } }, "-o", "json");
    expect(JSON.parse(failed.stdout).problems.filter(({ severity }) => severity === "error")).toMatchObject([
      { nodes: ["w1"], message: expect.stringContaining("cpu_manager_state") },
    ]);
    await expectPoolsInEffect();

    const hooks = {
      before: [{ name: "forget", run: ["rm", "-f", "/var/lib/kubelet/cpu_manager_state"], select: { nodes: ["w1"] } }],
    };
    await cluster.apply({ spec: { pools, hooks } });
    expect(await kubeletConfigOf(cluster, "w1")).toMatchObject({ cpuManagerPolicy: "static" });
  });

  it("takes the settings from a node that leaves its pool, and leaves the other kubelet running", async () => {
    const before = await controlPlane.output("pgrep -x kubelet");
    const { stderr } = await cluster.apply({ nodes: { w1: { labels: { gpu: undefined } } } });
    expect(stderr).toContain("the pool gpu matches no node");
    expect(await running("w1")).toEqual({ maxPods: 50, registryPullQPS: 5, taints: [] });
    expect(await controlPlane.output("pgrep -x kubelet")).toBe(before);
  });
});
