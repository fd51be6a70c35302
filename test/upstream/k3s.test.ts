// This file has not been run, so a failure may be its own.
// Its hosts are virtual, as a plan cannot give k3s's containerd the settings that hosts in namespaces need.
import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { expectPodsTalk } from "./pods.ts";
import { k3s } from "./set-ups.ts";
import { nodesChangedByApply, PATIENTLY, SLOW, virtualCluster } from "./virtual-cluster.ts";

// The tests share one cluster and run in order.
describeUpstream("a k3s server and a k3s agent, from a private registry", k3s(), () => {
  let lab, cluster;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    cluster = await virtualCluster(lab, k3s());
    cluster.kubectlCommand = ["k3s", "kubectl"];
  });

  afterAll(() => lab?.destroy());

  it("builds a cluster whose pods talk across nodes, and then has nothing to change", SLOW, async () => {
    await cluster.apply();
    expect(await cluster.readiness()).toEqual({ cp: "True", worker: "True" });
    await expectPodsTalk(cluster, PATIENTLY);
    expect(await nodesChangedByApply(cluster)).toBe(0);
  });

  it("runs CoreDNS from the private registry", async () => {
    const images = await cluster.kubectl(["get", "pods", "-n=kube-system", "-o=jsonpath={..spec.containers[*].image}"]);
    expect(images).toContain(`${cluster.plan.registry.host}/rancher/mirrored-coredns-coredns:`);
  });

  it("builds it again after a reset", SLOW, async () => {
    expect(await cluster.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    for (const host of cluster.plan.hosts) {
      expect(await host.output("ps -e -o comm=; ls /sys/class/net")).not.toMatch(/k3s|containerd|httpd|flannel|cni0/);
      expect(await host.exists("/var/lib/rancher/k3s/server/token")).toBe(false);
    }
    await cluster.apply();
    await expectPodsTalk(cluster, PATIENTLY);
  });
});
