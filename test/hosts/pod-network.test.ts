import { createServer } from "node:net";
import { afterAll, beforeAll, expect, it } from "vitest";
import { bridge } from "../../compile/addons/networks/bridge/index.ts";
import { cniSteps } from "../../compile/cluster/prerequisites.ts";
import { planFromDocument } from "../../compile/load.ts";
import { unmanageSteps } from "../../compile/node.ts";
import { checkFacts } from "../../coordinator/assess/preflight/index.ts";
import { factsRequest } from "../../coordinator/assess/survey.ts";
import { loseCarrier, networkdSettled, useNetworkd } from "../support/host-network.ts";
import { createLab, describeLab, eventually, type Host, type Lab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

const SUBNETS = new Map([
  ["networkd", ["10.233.64.0/24", "fd00:1::/64"]],
  ["nm", ["10.233.65.0/24", "fd00:1:0:1::/64"]],
]);

// There is no cluster: each host has one pod, which the real bridge plugin attaches as kkctl has configured it.
describeLab("the pod network under the hosts' network managers and firewalld", () => {
  let lab: Lab;
  let networkd: Host;
  let nm: Host;
  const agents = {};

  async function targetOf(host: Host, plugin = "bridge") {
    const nodes = [networkd, nm].map(({ name, address, address6 }, index) => ({
      name,
      address,
      internalAddressV6: address6,
      roles: [index ? "worker" : "control-plane"],
    }));
    const network = { plugin, podCIDR: "10.233.64.0/18,fd00:1::/56", serviceCIDR: "10.233.0.0/18,fd00:2::/112" };
    const spec = { nodes, kubernetes: { version: "v1.34.3", network } };
    const plan = planFromDocument({ metadata: { name: "lab" }, spec });
    await host.exec("mkdir -p /opt/cni && ln -sfn /usr/lib/cni /opt/cni/bin"); // so that none need be installed
    const { facts } = await agents[host.name].client.getFacts(factsRequest(plan));
    const node = plan.spec.nodes.find(({ name }) => name === host.name);
    return { plan, node, facts, resolved: { addresses: new Map(), podSubnets: SUBNETS, blobs: new Map() } };
  }

  async function startPod(host: Host) {
    const { plugins, ...network } = JSON.parse(await host.readFile("/etc/cni/net.d/10-kkctl-bridge.conflist"));
    const pod = { CNI_CONTAINERID: "pod", CNI_NETNS: "/run/netns/pod", CNI_IFNAME: "eth0" };
    await host.exec("ip netns add pod && /usr/lib/cni/bridge", {
      env: { ...pod, CNI_COMMAND: "ADD", CNI_PATH: "/usr/lib/cni" },
      input: JSON.stringify({ ...network, ...plugins[0] }),
    });
    await host.exec("systemd-run -p NetworkNamespacePath=/run/netns/pod systemd-socket-activate -al 8080 true");
  }

  const IN_POD = ["ip", "netns", "exec", "pod"];
  const connects = (host: Host, place: string[], address: string, port = 8080) =>
    host.exec([...place, "timeout", "2", "bash", "-c", `: </dev/tcp/${address}/${port}`]);
  /** The pod behind the firewall is reached in both families, from the other pod and from that pod's node. */
  const podsMeet = () =>
    eventually(() =>
      Promise.all(["10.233.64.2", "fd00:1::2"].flatMap((pod) => [IN_POD, []].map((place) => connects(nm, place, pod)))),
    );
  const stateOf = (device: string) => nm.output(`nmcli -g GENERAL.STATE device show ${device}`);

  beforeAll(async () => {
    lab = await createLab();
    [networkd, nm] = await Promise.all([
      lab.up("networkd", { variant: "containerd", packages: ["firewalld"] }),
      lab.up("nm", { variant: "containerd", packages: ["network-manager"] }),
    ]);
    await useNetworkd(networkd);
    // With a direct rule, firewalld empties iptables at each reload, as its older versions always do.
    await networkd.exec(`firewall-cmd --add-port=7441/tcp
      firewall-cmd --direct --add-rule ipv4 filter INPUT 0 -s 192.0.2.7 -j DROP`);
    await nm.exec(`nmcli connection add con-name lab type ethernet ifname eth0 ipv4.gateway 10.99.0.1 \\
      ipv4.method manual ipv4.addresses ${nm.address}/24 ipv6.method manual ipv6.addresses ${nm.address6}/64
      nmcli connection up lab`);
    for (const host of [networkd, nm]) {
      await host.exec("sysctl -w net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1");
      agents[host.name] = await startLabAgent(lab, host);
      await agents[host.name].apply(bridge.nodeSteps(await targetOf(host)));
      await startPod(host);
    }
    const problems = checkFacts(await Promise.all([networkd, nm].map((host) => targetOf(host))), Date.now());
    await networkd.exec(problems.find(({ code }) => code === "firewall-active").remedy.split("`")[1]);
    await podsMeet();
  });

  afterAll(async () => {
    for (const agent of Object.values(agents)) agent.close();
    await lab?.destroy();
  });

  it("has NetworkManager leave a plugin's interfaces alone, and keeps those that are up", async () => {
    const addPodLink = (name: string) =>
      nm.exec(`ip link add ${name} up type veth peer eth9 netns pod
      ip -n pod link set eth9 name ${name} up`);
    const isTaken = async (name: string) => /\(connect/.test(await stateOf(name));
    // A profile that names no interface is tried on every Ethernet-like one.
    await nm.exec("nmcli connection add con-name any type ethernet connection.multi-connect multiple");
    await addPodLink("cali0");
    await eventually(() => isTaken("cali0"));

    expect(cniSteps(await targetOf(networkd, "calico"))).toEqual([]);
    await agents.nm.apply(cniSteps(await targetOf(nm, "calico")));
    await addPodLink("cali1");
    await addPodLink("other");
    await eventually(() => isTaken("other"));
    expect(await stateOf("cali1")).toContain("unmanaged");

    await agents.nm.apply(cniSteps(await targetOf(nm)));
    await nm.exec("nmcli connection delete any");
    await podsMeet();
  });

  it("puts routes and rules back with no agent running", async () => {
    await Promise.all([networkd, nm].map((host) => host.exec("systemctl stop kk-agent")));
    await networkd.exec("networkctl reload && networkctl reconfigure eth0");
    await networkdSettled(networkd);
    await podsMeet();
    await loseCarrier(lab, networkd);
    await podsMeet();
    await nm.exec("nmcli connection down lab && nmcli connection up lab");
    await podsMeet();

    // The lab's own address has no route to the pods, so only NAT gets an answer from it.
    const listener = await lab.listen(createServer((socket) => socket.end()));
    await networkd.exec("firewall-cmd --reload");
    await podsMeet();
    await eventually(() => connects(networkd, IN_POD, lab.address, listener.port));
    await eventually(() => networkd.exec("journalctl -u kkctl-pod-network-watch | grep 'put the rules back'"));
  });

  it("leaves no route behind once it has left the plan", async () => {
    await nm.exec("systemctl start kk-agent");
    await agents.nm.ready();
    await agents.nm.apply(unmanageSteps((await targetOf(nm)).facts.owned, false));
    expect(await nm.output("ip route show proto 107; systemctl list-units --no-legend 'kkctl-*'")).toBe("");
    expect(await nm.output("ls /etc/NetworkManager/conf.d")).toBe("");
  });
});
