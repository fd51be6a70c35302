// The plugins themselves run in test/upstream. Here a test makes what they leave, with a bridge for a module's link.
import { afterAll, beforeAll, expect, it } from "vitest";
import { planFromDocument } from "../../compile/load.ts";
import { RECORDS } from "../../shared/kubeadm.ts";
import { createLab, describeLab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

const RANGES = { podCIDR: "10.233.64.0/18,fd00:1::/56", serviceCIDR: "10.233.0.0/18,fd00:2::/112" };
const CALICO_WITH_BIRD = { plugin: "calico", installFrom: "manifest", version: "v3.31.3" };

describeLab("a reset", () => {
  let lab, host, agent;

  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1", { variant: "containerd", packages: ["ipset", "nftables"] });
    agent = await startLabAgent(lab, host);
  });

  afterAll(async () => {
    agent?.close();
    await lab?.destroy();
  });

  const network = () =>
    host.output(`ip -brief address show scope global; ip -brief link show up | cut -d' ' -f1; ip route
      ip -6 route | grep -v fe80; iptables-save | grep '^-A' || true; ipset list -name`);

  async function reset(plugin, loadBalancer = {}) {
    const node = { name: "n1", address: host.address, internalAddressV6: host.address6, roles: ["control-plane"] };
    const kubernetes = { version: "v1.34.3", network: { ...plugin, ...RANGES }, loadBalancer };
    const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes: [node], kubernetes } });
    const { facts } = await agent.client.getFacts({});
    await host.writeFile(`${RECORDS}/enlistment.json`, '{"finished": true, "kept": []}');
    await agent.apply(plan.distribution.reset({ plan, node: plan.spec.nodes[0], facts }));
  }

  it("takes away the floating address and Calico's links and routes, and leaves the host's own", async () => {
    await host.exec(`ip link add calibration up type bridge && ip route add blackhole 192.0.2.0/24 proto bird
      ip route add 10.233.70.0/24 via 10.99.0.1 proto static`);
    const asFound = await network();
    await host.exec(`ip address add 10.99.0.100/32 dev eth0
      ip route add blackhole 10.233.65.0/24 proto 80 && ip route add 10.233.66.0/24 via 10.99.0.1 proto bird
      ip -6 route add blackhole fd00:1::/64 proto 80
      ip link add cali81c9e836955 up type veth peer name in-a-pod`);
    await reset(CALICO_WITH_BIRD, { type: "kube-vip", address: "10.99.0.100" });
    expect(await network()).toBe(asFound);
  });

  it("takes Calico's address from the IPIP link, and switches that off unless another address is on it", async () => {
    await host.exec("ip link add tunl0 type bridge");
    for (const ofAdministrator of ["true", "ip link set tunl0 up && ip address add 198.51.100.7/32 dev tunl0"]) {
      await host.exec(ofAdministrator);
      const asFound = await network();
      await host.exec("ip link set tunl0 up && ip address add 10.233.65.0/32 dev tunl0");
      await reset(CALICO_WITH_BIRD);
      expect(await network()).toBe(asFound);
    }
  });

  it("unmounts Calico's view of the cgroups, and removes none of them", async () => {
    await host.exec("mkdir -p /run/calico/cgroup /srv/cgroups/idle && mount --bind /srv/cgroups /run/calico/cgroup");
    await reset(CALICO_WITH_BIRD);
    expect([await host.exists("/run/calico"), await host.exists("/srv/cgroups/idle")]).toEqual([false, true]);
  });

  it("takes away Kube-OVN's gateway, rules and sets, and leaves the host's own", async () => {
    await host.exec(`ip link add ovn0 type bridge && ipset create office hash:net
      iptables -A INPUT -m set --match-set office src -j ACCEPT && iptables -A FORWARD -m comment --comment count,all`);
    const asFound = await network();
    await host.exec(`ip link set ovn0 up && ip address add 100.64.0.2/16 dev ovn0
      ip route add 10.233.64.0/18 via 100.64.0.1 proto static && ipset create ovn40subnets hash:net
      iptables -A INPUT -m set --match-set ovn40subnets src -j ACCEPT
      iptables -A FORWARD -s 10.233.64.0/18 -m comment --comment ovn-subnet-gateway,ovn-default
      iptables -A OUTPUT -p udp -m udp --dport 6081 -j MARK --set-xmark 0x0`);
    await reset({ plugin: "kube-ovn" });
    expect(await network()).toBe(asFound);
  });
});
