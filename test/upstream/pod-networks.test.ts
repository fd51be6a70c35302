import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { addInternalInterface } from "../support/host-network.ts";
import { createLab, eventually, LabCluster, webPod } from "../support/index.ts";
import { describeUpstream, privateRegistry, upstreamDownloads } from "./folder.ts";
import { expectPodsTalk, expectPolicyEnforced, networkOf, networkPolicy } from "./pods.ts";

const FLANNEL_IMAGES = ["ghcr.io/flannel-io/flannel:v0.27.4", "ghcr.io/flannel-io/flannel-cni-plugin:v1.8.0-flannel1"];
const calico = (component) => `quay.io/calico/${component}:v3.31.3`;

const CASES = [
  {
    name: "Flannel from its chart",
    network: { plugin: "flannel" },
    files: ["flannel-io.github.io/flannel/flannel-v0.27.4.tgz"],
    broken: {
      values: { flannel: { args: ["--kube-subnet-mgr", "--iface=absent0"] } },
      quoted: /Failed to find interface/,
    },
    images: FLANNEL_IMAGES,
    tunnelPort: 8472,
    lowerMtu: { flannel: { mtu: 1300 } },
  },
  {
    name: "Flannel from its manifest",
    network: { plugin: "flannel", installFrom: "manifest", version: "v0.27.4" },
    files: ["raw.githubusercontent.com/flannel-io/flannel/v0.27.4/Documentation/kube-flannel.yml"],
    images: FLANNEL_IMAGES,
    tunnelPort: 8472,
    lowerMtu: { mtu: 1300 },
  },
  {
    name: "Calico from its chart",
    network: { plugin: "calico" },
    files: ["docs.tigera.io/calico/charts/tigera-operator-v3.31.3.tgz"],
    images: ["quay.io/tigera/operator:v1.40.3", ...["node", "cni", "kube-controllers", "typha"].map(calico)],
    tunnelPort: 4789,
    enforcesPolicy: true,
  },
  {
    name: "Calico from its manifest, with VXLAN",
    network: { plugin: "calico", installFrom: "manifest", version: "v3.31.3", values: { encapsulation: "VXLAN" } },
    files: ["raw.githubusercontent.com/projectcalico/calico/v3.31.3/manifests/calico.yaml"],
    images: ["node", "cni", "kube-controllers"].map(calico),
    lowerMtu: { mtu: 1250 },
    tunnelPort: 4789,
    enforcesPolicy: true,
  },
];

// The tests of a case share one cluster and run in order.
for (const { name, network, files, images, tunnelPort, enforcesPolicy, broken, lowerMtu } of CASES) {
  describeUpstream(`${name}, on hosts with two interfaces`, { files, images }, () => {
    let lab, cluster, cp, worker, untouched;

    beforeAll(async () => {
      lab = await createLab({ cluster: true });
      const registry = await privateRegistry(lab, images);
      [cp, worker] = await Promise.all(
        ["cp", "worker"].map((host) => lab.up(host, { variant: "containerd", packages: ["ipset", "nftables"] })),
      );
      const nodes = {
        cp: { roles: ["control-plane", "worker"], internalAddress: await addInternalInterface(lab, cp) },
        worker: { internalAddress: await addInternalInterface(lab, worker) },
      };
      // The default route's interface leads to the operator, and not to the other node.
      await cp.partition(worker);
      untouched = await networkOf(worker);
      const spec = {
        downloads: { folder: await upstreamDownloads(lab) },
        images: { registry: registry.host },
        kubernetes: { network, readyTimeout: "2m" },
      };
      cluster = new LabCluster(lab, { hosts: [cp, worker], kubernetes: true, registry, nodes, spec });
    });

    afterAll(() => lab?.destroy());

    it("builds a cluster whose pods talk across nodes, and then has nothing to change", async () => {
      await cluster.apply();
      await expectPodsTalk(cluster);
      expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
    });

    if (broken) {
      it("quotes the plugin when a setting keeps it from starting, and works again without that setting", async () => {
        const kubernetes = { network: { values: broken.values }, readyTimeout: "30s" };
        const { exitCode, stderr } = await cluster.attempt("apply", { spec: { kubernetes } });
        expect({ exitCode, stderr }).toEqual({ exitCode: 1, stderr: expect.stringMatching(broken.quoted) });
        await cluster.apply();
        await expectPodsTalk(cluster);
      });
    }

    if (lowerMtu) {
      it("fails on a path that loses large packets, and passes once the plan lowers the MTU as it says", async () => {
        const rule = `PREROUTING -p udp --dport ${tunnelPort} -m length --length 1301:65535 -j DROP`;
        await worker.exec(`iptables -t raw -A ${rule}`);
        onTestFinished(() => worker.exec(`iptables -t raw -D ${rule}`));
        const kubernetes = { kubeProxy: { config: { configSyncPeriod: "18m" } }, readyTimeout: "30s" };
        const { stderr } = await cluster.attempt("apply", { spec: { kubernetes } });
        expect(stderr).toContain("Lower the network plugin's MTU");

        await cluster.apply({ spec: { kubernetes: { network: { values: lowerMtu } } } });
        await cluster.create(webPod("later", "worker"));
        const mtuOfPod = () => cluster.kubectl(["exec", "later", "--", "cat", "/sys/class/net/eth0/mtu"]);
        expect(await eventually(mtuOfPod, { timeout: 60_000 })).toBe("1250");
      });
    }

    if (enforcesPolicy) {
      it("enforces a NetworkPolicy", () => expectPolicyEnforced(cluster));

      it("passes the network check although kube-system denies all that is not allowed", async () => {
        const others = { matchExpressions: [{ key: "k8s-app", operator: "Exists" }] };
        await cluster.create(
          networkPolicy("deny", "kube-system", { podSelector: {}, policyTypes: ["Ingress", "Egress"] }),
          networkPolicy("known", "kube-system", { podSelector: others, ingress: [{}], egress: [{}] }),
        );
        const { stderr } = await cluster.apply({
          spec: { kubernetes: { kubeProxy: { config: { mode: "nftables" } } } },
        });
        expect(stderr).toContain("check the pod network");
      });
    }

    it("leaves nothing in the node's network after a reset", async () => {
      expect(await cluster.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
      expect(await networkOf(worker)).toEqual(untouched);
    });

    it("names the nodes and the port when the tunnel is cut, and passes once it is not", async () => {
      // Only the tunnel's own packets are this long, so preflight's datagram gets through.
      const rule = `PREROUTING -p udp --dport ${tunnelPort} -m length --length 79:65535 -j DROP`;
      await worker.exec(`iptables -t raw -A ${rule}`);
      const { stdout } = await cluster.attempt(
        "apply",
        { spec: { kubernetes: { readyTimeout: "70s" } } },
        "-o",
        "json",
      );
      const [failure] = JSON.parse(stdout).problems.filter(({ severity }) => severity === "error");
      expect(failure).toMatchObject({ code: "pod-network-failed" });
      expect(failure.message).toMatch(/a pod on (cp|worker) cannot reach a pod on (cp|worker)/);
      expect(failure.remedy).toContain(`UDP port ${tunnelPort}`);

      await worker.exec(`iptables -t raw -D ${rule}`);
      await cluster.apply();
      await expectPodsTalk(cluster);
    });
  });
}
