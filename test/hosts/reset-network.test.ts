import { afterAll, beforeAll, beforeEach, expect, it } from "vitest";
import { networkLeftovers } from "../../compile/cluster/node-steps.ts";
import { step } from "../../compile/core/steps.ts";
import { planFromDocument } from "../../compile/load.ts";
import { createLab, describeLab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

const FLOATING = "192.0.2.100";
const FLANNEL = { plugin: "flannel" };
const CALICO = { plugin: "calico", installFrom: "manifest", version: "v3.31.3" };

// There is no cluster: the tests put in the node's network what its pods would have.
describeLab("what a reset takes out of a node's network", () => {
  let lab, host, agent;

  async function reset(network) {
    const nodes = [
      { name: "n1", address: "192.0.2.1", internalAddressV6: "fd00:9::1", roles: ["control-plane"] },
      { name: "n2", address: "192.0.2.2", internalAddressV6: "fd00:9::2", roles: ["worker"] },
      { name: "n3", address: "n3.example.test", internalAddressV6: "fd00:9::3", roles: ["worker"] },
    ];
    const kubernetes = {
      version: "v1.34.3",
      network: { podCIDR: "10.233.64.0/18,fd00:1::/56", serviceCIDR: "10.233.0.0/18,fd00:2::/112", ...network },
      loadBalancer: { type: "kube-vip", address: FLOATING },
    };
    const plan = planFromDocument({ metadata: { name: "lab" }, spec: { nodes, kubernetes } });
    const { facts } = await agent.client.getFacts({});
    const value = { adopted: true, network: networkLeftovers({ plan, facts }) };
    return (await agent.run([step("reset", { case: "kubernetesReset", value })])).failure?.message;
  }
  const addRoutes = (routes) => host.exec("ip -batch -", { input: routes.map((to) => `route add ${to}\n`).join("") });
  const routes = () => host.output("ip route show root 10.233.0.0/16; ip -6 route show root fd00:1::/32");
  const addresses = () => host.output("ip -4 -o address show dev lan");

  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1", { variant: "containerd", packages: ["nftables"] });
    agent = await startLabAgent(lab, host);
    await host.exec("echo 192.0.2.3 n3 >>/etc/hosts");
  });

  beforeEach(() =>
    host.exec(`rm -f /usr/local/sbin/ip /usr/local/sbin/nft; ip link delete lan || true
      ip route flush root 10.233.0.0/16; ip link add lan up type veth peer far; ip link set far up
      ip address add 192.0.2.1/24 dev lan; ip address add fd00:9::1/64 dev lan nodad`),
  );

  afterAll(async () => {
    agent?.close();
    await lab?.destroy();
  });

  it("takes Flannel's routes to the nodes' subnets, and leaves the administrator's in the same range", async () => {
    await addRoutes([
      ...["10.233.70.0/24 via 192.0.2.254", "fd00:1:0:7::/64 via fd00:9::fe", "10.233.71.0/24 dev lan"],
      ...["10.233.64.0/18 via 192.0.2.2", "10.233.65.9 via 192.0.2.2", "blackhole 10.233.72.0/24"],
      ...["10.233.1.0/24 via 192.0.2.2", "10.233.73.0/24 via 192.0.2.2 proto static"],
      "10.233.65.0/24 via 192.0.2.254 metric 50",
    ]);
    const before = await routes();
    await addRoutes(["10.233.65.0/24 via 192.0.2.2", "10.233.66.0/24 via 192.0.2.3", "fd00:1:0:1::/64 via fd00:9::2"]);
    expect(await reset(FLANNEL)).toBeUndefined();
    expect(await routes()).toBe(before);
  });

  it("takes BIRD's routes only if Calico ran it", async () => {
    await addRoutes(["10.233.65.0/24 via 192.0.2.2 proto bird", "blackhole 10.233.64.0/24 proto bird"]);
    const before = await routes();
    await addRoutes(["blackhole 10.233.66.0/24 proto 80"]);
    for (const network of [{ plugin: "calico" }, { ...CALICO, values: { encapsulation: "VXLANCrossSubnet" } }]) {
      expect(await reset(network)).toBeUndefined();
      expect(await routes()).toBe(before);
    }
    expect(await reset(CALICO)).toBeUndefined();
    expect(await routes()).toBe("");
  });

  it("takes the floating address as kube-vip adds it, and not with another prefix length", async () => {
    await host.exec(`ip address add ${FLOATING}/24 dev lan`);
    const before = await addresses();
    await host.exec(`ip address add ${FLOATING}/32 dev lan`);
    expect(await reset(FLANNEL)).toBeUndefined();
    expect(await reset(FLANNEL)).toBeUndefined();
    expect(await addresses()).toBe(before);
  });

  it("ends on a node that has no `ip`, as one of k3s may be", async () => {
    const path = await host.output("realpath /usr/sbin/ip");
    await host.exec(["mv", path, "/root/ip"]);
    const failure = await reset(FLANNEL).finally(() => host.exec(["mv", "/root/ip", path]));
    expect(failure).toBeUndefined();
  });

  it.each([
    ["an address", FLANNEL, `ip address add ${FLOATING}/32 dev lan`, FLOATING],
    ["Flannel's route", FLANNEL, "ip route add 10.233.65.0/24 via 192.0.2.2", "10.233.65.0/24"],
    ["Calico's route", CALICO, "ip route add blackhole 10.233.65.0/24 proto 80", "10.233.6"],
    ["a link", FLANNEL, "ip link add cni0 type bridge", "cni0"],
    ["kube-proxy's table", FLANNEL, "nft add table ip kube-proxy", "kube-proxy"],
  ])("fails if %s cannot be deleted, and succeeds once it can", async (_, network, make, named) => {
    await host.exec(make);
    for (const program of ["ip", "nft"]) {
      const refusing = `case "$*" in *delete*|*flush*) echo refused >&2; exit 2;; esac; exec /usr/sbin/${program} "$@"`;
      await host.writeFile(`/usr/local/sbin/${program}`, `#!/bin/sh\n${refusing}\n`, 0o755);
    }
    expect(await reset(network)).toContain(named);
    await host.exec("rm /usr/local/sbin/ip /usr/local/sbin/nft");
    expect(await reset(network)).toBeUndefined();
  });
});
