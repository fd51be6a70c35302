import { afterAll, beforeAll, expect, it } from "vitest";
import { diagnoseAgent } from "../../cli/install/install.ts";
import { step } from "../../compile/core/steps.ts";
import { planFromDocument } from "../../compile/load.ts";
import { preflight } from "../../coordinator/assess/preflight/index.ts";
import { factsRequest } from "../../coordinator/assess/survey.ts";
import { createLab, describeLab, type Host, type Lab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

describeLab("preflight between real hosts", () => {
  let lab: Lab;
  let cp: Host;
  let worker: Host;
  const agents = {};

  beforeAll(async () => {
    lab = await createLab();
    [cp, worker] = await Promise.all([
      lab.up("cp", { variant: "containerd", packages: ["firewalld"] }),
      lab.up("worker"),
    ]);
    await cp.exec("systemctl stop firewalld");
    for (const host of [cp, worker]) agents[host.name] = await startLabAgent(lab, host);
  });

  afterAll(async () => {
    for (const agent of Object.values(agents)) agent.close();
    await lab?.destroy();
  });

  /** With `alone`, the plan lacks the worker. With `joined`, the control plane counts as a running one. */
  async function check({ alone = false, joined = false, plugin = "bridge" } = {}) {
    const plan = planFromDocument({
      metadata: { name: "lab" },
      spec: {
        nodes: [
          { name: "cp", address: cp.address, roles: ["control-plane"] },
          { name: "worker", address: worker.address, roles: ["worker"] },
        ].slice(0, alone ? 1 : 2),
        kubernetes: { version: "v1.34.3", network: { plugin } },
      },
    });
    const resolved = { addresses: new Map(), podSubnets: new Map(), blobs: new Map() };
    const survey = async (node) => ({
      plan,
      node,
      resolved,
      ...(await agents[node.name].client.getFacts(factsRequest(plan))),
    });
    const agent = async (_plan, { name }) => agents[name].client;
    const context = { agent, signal: new AbortController().signal, note: () => {} };
    const targets = await Promise.all(plan.spec.nodes.map(survey));
    if (joined) targets[0].facts.kubernetes = { ...targets[0].facts.kubernetes, joined };
    return preflight(targets, context);
  }

  const follow = (host: Host, { remedy }) => host.exec(remedy.split("`")[1]);

  const agentUnreachable = async (host: Host) =>
    (await diagnoseAgent((_, argv) => host.output([...argv]), 7441, "no answer")).problems[0];

  /** Whether a datagram is answered at a tunnel's port, and in a pod when it comes from the other node's own address. */
  async function crossings(from: Host, to: Host) {
    const echo = `/opt/kkctl/node -e 'const s = dgram.createSocket("udp4").bind(4789);
      s.on("message", (text, { port, address }) => s.send(text, port, address))'`;
    const subnet = `10.233.${64 + to.octet}`;
    await to.writeFile("/root/echo", echo);
    await to.exec(`[ ! -e /run/netns/pod ] || exit 0
      ip netns add pod && ip link add pod type veth peer eth0 netns pod && sysctl -w net.ipv4.ip_forward=1
      ip addr add ${subnet}.1/24 dev pod && ip link set pod up
      printf '%s\\n' 'addr add ${subnet}.2/24 dev eth0' 'link set eth0 up' 'route add default via ${subnet}.1' | ip -n pod -b -
      systemd-run sh /root/echo && systemd-run -p NetworkNamespacePath=/run/netns/pod sh /root/echo
      until ss -Hlun | grep -q :4789 && ss -N pod -Hlun | grep -q :4789; do sleep 0.1; done`);
    await from.exec(`ip route replace ${subnet}.0/24 via ${to.address}`);
    const answers = async (address: string) => {
      const ask = `exec 3<>/dev/udp/${address}/4789 && echo >&3 && read -t 3 -n 1 <&3`;
      return (await from.exec(ask, { check: false })).exitCode === 0;
    };
    const [tunnel, pod] = await Promise.all([to.address, `${subnet}.2`].map(answers));
    return { tunnel, pod };
  }

  it("passes sound hosts and leaves no port open", async () => {
    expect(await check({ plugin: "flannel" })).toEqual([]);
    expect(await cp.output("ss -Hltun")).not.toMatch(/:(6443|2379|10250|8472)\b/);
  });

  it("names a noexec mount under the network plugins, and its remedy lets them run", async () => {
    await worker.exec("mkdir /opt/cni && mount -t tmpfs -o noexec tmpfs /opt/cni");
    const problems = await check({ plugin: "flannel" });
    expect(problems).toMatchObject([{ code: "folder-noexec", nodes: ["worker"] }]);
    await follow(worker, problems[0]);
    await worker.exec("cp /usr/bin/true /opt/cni/bin && /opt/cni/bin/true");
    expect(await check({ plugin: "flannel" })).toEqual([]);
  });

  it("names clones by their machine id, and its remedy parts them", async () => {
    await worker.writeFile("/etc/machine-id", await cp.readFile("/etc/machine-id"));
    const problems = await check();
    expect(problems).toMatchObject([{ code: "machine-id-duplicate" }]);
    await follow(worker, problems[0]);
    expect(await check()).toEqual([]);
  });

  it("names the process that has a port", async () => {
    await cp.exec("systemd-run --unit=squatter --socket-property=ListenStream=2380 sleep infinity");
    const problems = await check();
    await cp.exec("systemctl stop squatter.socket");
    expect(problems).toMatchObject([{ nodes: ["cp"], message: "port 2380 is taken by systemd (pid 1)" }]);
  });

  it("finds a firewalld that does not trust a node added later, and its remedy lets that node in", async () => {
    await cp.exec("systemctl start firewalld");
    await follow(cp, await agentUnreachable(cp));
    await follow(cp, (await check({ alone: true }))[0]);
    expect(await crossings(worker, cp)).toEqual({ tunnel: false, pod: false });

    await cp.exec(`systemd-run --unit=api --socket-property=ListenStream={6443,10250} sleep infinity`);
    const problems = await check({ joined: true });
    expect(problems).toMatchObject([
      { code: "port-blocked", nodes: ["cp"], message: expect.stringContaining("worker cannot reach port 10250") },
      { code: "firewall-active", warning: true },
    ]);
    await follow(cp, problems[0]);
    expect(await check({ joined: true })).toMatchObject([{ code: "firewall-active", warning: true }]);
    await cp.exec("firewall-cmd --reload");
    (await lab.dial(cp.address, 7441)).destroy();
    expect(await crossings(worker, cp)).toEqual({ tunnel: true, pod: true });
    await cp.exec("systemctl stop firewalld api.socket api.service");
  });

  it("finds the port that ufw blocks, and its remedy opens it", async () => {
    await agents.worker.apply([step("ufw", { case: "packages", value: { packages: [{ name: "ufw" }] } })]);
    await worker.exec("sed -i s/^IPV6=yes/IPV6=no/ /etc/default/ufw"); // half as many rules to load
    const openAgentPort = (await agentUnreachable(worker)).remedy.split("`")[3];
    await worker.exec(`ufw logging off && ${openAgentPort} && ufw --force enable`);
    const problems = await check({ plugin: "flannel" });
    expect(problems).toMatchObject([
      { code: "port-blocked", message: `cp cannot reach port 10250 at ${worker.address}: no answer` },
      { code: "port-blocked", message: `cp cannot reach UDP port 8472 at ${worker.address}: no answer` },
      { code: "firewall-active", warning: true },
    ]);
    await follow(worker, problems[0]);
    expect(await check({ plugin: "flannel" })).toMatchObject([{ code: "firewall-active", warning: true }]);
    expect(await crossings(cp, worker)).toEqual({ tunnel: true, pod: true });
  });
});
