// This file has not been run, so a failure may be its own.
// Its hosts are virtual. Cilium's pods ask for CAP_SYS_MODULE and set sysctls of the whole kernel, and Kube-OVN loads
// Open vSwitch into it.
import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { expectPodsTalk, expectPolicyEnforced } from "./pods.ts";
import { CILIUM, KUBE_OVN } from "./set-ups.ts";
import { nodesChangedByApply, PATIENTLY, SLOW, virtualCluster } from "./virtual-cluster.ts";

const PLUGINS = [
  {
    name: "Cilium",
    setUp: CILIUM,
    async afterReset(host) {
      expect(await host.output("ls /sys/class/net /etc/cni/net.d || true")).not.toContain("cilium");
    },
  },
  {
    name: "Kube-OVN",
    setUp: KUBE_OVN,
    async afterReset(host) {
      expect(await host.exists("/etc/cni/net.d/01-kube-ovn.conflist")).toBe(false);
      await host.reboot(); // a reset leaves the bridges of Open vSwitch
    },
  },
];

for (const { name, setUp, afterReset } of PLUGINS) {
  // The tests share one cluster and run in order.
  describeUpstream(`${name} from its chart`, setUp, () => {
    let lab, cluster;

    beforeAll(async () => {
      lab = await createLab({ cluster: true });
      cluster = await virtualCluster(lab, setUp);
    });

    afterAll(() => lab?.destroy());

    it("builds a cluster whose pods talk across nodes, and then has nothing to change", SLOW, async () => {
      await cluster.apply();
      expect(await cluster.readiness()).toEqual({ cp: "True", worker: "True" });
      await expectPodsTalk(cluster, PATIENTLY);
      expect(await nodesChangedByApply(cluster)).toBe(0);
    });

    it("enforces a NetworkPolicy", SLOW, () => expectPolicyEnforced(cluster, PATIENTLY));

    it("builds it again after a reset", SLOW, async () => {
      expect(await cluster.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
      for (const host of cluster.plan.hosts) {
        await afterReset(host);
      }
      await cluster.apply();
      await expectPodsTalk(cluster, PATIENTLY);
    });
  });
}
