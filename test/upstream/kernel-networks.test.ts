// These hosts are virtual. Calico's IPIP and Kube-OVN need modules that only a kernel of their own can load, and Cilium's
// pods set sysctls of the whole kernel. Only Calico's suite has passed, so another's failure may be its own.
import { afterAll, beforeAll, expect, it } from "vitest";
import { addInternalInterface } from "../support/host-network.ts";
import { createLab } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { expectPodsTalk, expectPolicyEnforced, networkOf } from "./pods.ts";
import { CALICO_IPIP, CILIUM, KUBE_OVN } from "./set-ups.ts";
import { nodesChangedByApply, PATIENTLY, SLOW, virtualCluster } from "./virtual-cluster.ts";

const GENEVE_RULE = "-A INPUT -p udp -m udp --dport 6081 -j ACCEPT";

/** On an emulated host, Calico's probes take longer to start than they may run, and the kubelet then ends its pods. */
function relaxCalicoProbes(cluster) {
  const [livenessProbe, readinessProbe] = [120, 60].map((time) => ({ periodSeconds: time, timeoutSeconds: time }));
  const patch = {
    spec: { template: { spec: { containers: [{ name: "calico-node", livenessProbe, readinessProbe }] } } },
  };
  return cluster.kubectl(["-n", "kube-system", "patch", "daemonset", "calico-node", "-p", JSON.stringify(patch)]);
}

/** `stays` has what only a reboot removes. */
const PLUGINS = [
  {
    name: "Calico from its manifest, with IPIP",
    setUp: CALICO_IPIP,
    stays: ["tunl0@NONE"],
    afterBuild: relaxCalicoProbes,
  },
  { name: "Cilium from its chart", setUp: CILIUM, stays: [] },
  { name: "Kube-OVN from its chart", setUp: KUBE_OVN, stays: ["ovs-system", "br-int", "ovn0", "mirror0", GENEVE_RULE] },
];

for (const { name, setUp, stays, afterBuild } of PLUGINS) {
  // The tests share one cluster and run in order.
  describeUpstream(`${name}, on virtual hosts with two interfaces`, setUp, () => {
    let lab, cluster, cp, worker, untouched;

    beforeAll(async () => {
      lab = await createLab({ cluster: true });
      cluster = await virtualCluster(lab, setUp);
      [cp, worker] = cluster.plan.hosts;
      for (const host of [cp, worker]) {
        const internalAddress = await addInternalInterface(lab, host);
        cluster.plan.nodes[host.name] = { ...cluster.plan.nodes[host.name], internalAddress };
      }
      // The default route's interface leads to the operator, and not to the other node.
      await cp.partition(worker);
      untouched = await networkOf(worker);
    });

    afterAll(() => lab?.destroy());

    it("builds a cluster whose pods talk across nodes, and then has nothing to change", SLOW, async () => {
      await cluster.apply();
      await afterBuild?.(cluster);
      expect(await cluster.readiness()).toEqual({ cp: "True", worker: "True" });
      await expectPodsTalk(cluster, PATIENTLY);
      expect(await nodesChangedByApply(cluster)).toBe(0);
    });

    it("enforces a NetworkPolicy", SLOW, () => expectPolicyEnforced(cluster, PATIENTLY));

    it("leaves no address, route or rule after a reset", SLOW, async () => {
      expect(await cluster.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
      expect((await networkOf(worker)).filter((line) => !stays.includes(line))).toEqual(untouched);
    });

    it("builds it again, with no reboot", SLOW, async () => {
      await cluster.apply();
      await afterBuild?.(cluster);
      await expectPodsTalk(cluster, PATIENTLY);
    });
  });
}
