// Two network namespaces stand for pods, and the host routes between them. test/extended has the check in a cluster.
import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, eventually } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

const AGENT = "/opt/kkctl/bin/kk-agent";
const WIDE = { node: "wide", addresses: ["10.233.1.2"], mtu: 1500 };
const NARROW = { node: "narrow", addresses: ["10.233.2.2"], mtu: 1300 };

describeLab("the network check, between pods whose MTUs differ", () => {
  let lab, host;

  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1", { variant: "containerd" });
    (await startLabAgent(lab, host)).close();
    await host.exec("sysctl -qw net.ipv4.ip_forward=1");
    for (const { node, addresses, mtu } of [WIDE, NARROW]) {
      const gateway = addresses[0].replace(/2$/, "1");
      await host.exec(`ip netns add ${node} && ip link add ${node} up type veth peer name eth0 netns ${node}
        ip address add ${gateway}/24 dev ${node} && ip -n ${node} address add ${addresses[0]}/24 dev eth0
        ip -n ${node} link set eth0 up mtu ${mtu} && ip -n ${node} route add default via ${gateway}
        systemd-run --quiet nsenter --net=/run/netns/${node} ${AGENT} check-answer --node=${node}`);
    }
  });

  afterAll(() => lab?.destroy());

  async function lossesBetweenPods() {
    const dns = { server: "10.233.1.1", name: "a", answer: "10.233.0.1" };
    await host.writeFile("/root/probe.json", JSON.stringify({ own: WIDE, peers: [NARROW], services: [], dns }));
    const printed = await host.output(`nsenter --net=/run/netns/wide ${AGENT} check-probe </root/probe.json`);
    return JSON.parse(printed).filter(({ peer }) => peer);
  }

  it("fails while large packets vanish, and passes once a router tells the sender their limit", async () => {
    await eventually(async () => expect(await lossesBetweenPods()).toMatchObject([{ path: "mtu", peer: "narrow" }]));
    await host.exec("ip link set narrow mtu 1300");
    await eventually(async () => expect(await lossesBetweenPods()).toEqual([]));
  });
});
