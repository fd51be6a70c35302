import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, eventually, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";

const PODS = "10.233.64.0/18";

// The tests share one cluster and run in order.
describeLab("the network check, on hosts whose firewalls kkctl opens", () => {
  let lab, cluster, cp, w1, w2, asFound;
  let change = 0;

  const rulesOf = async () => [
    await cp.output("firewall-cmd --list-all-zones; firewall-cmd --permanent --list-all-zones"),
    await w1.output("ufw show added"),
  ];

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    cp = await lab.up("cp", { variant: "containerd", packages: ["firewalld"] });
    w1 = await lab.up("w1", { variant: "containerd", packages: ["ufw"] });
    w2 = await lab.up("w2", { variant: "containerd" });
    for (const scope of ["", "--permanent"]) {
      await cp.exec(`firewall-cmd ${scope} --zone=internal --change-interface=eth0
        firewall-cmd ${scope} --zone=internal --add-port=7441/tcp --add-port=30000-32767/udp`);
    }
    await w1.exec(`ufw logging off && ufw allow 22/tcp && ufw allow 7441/tcp && ufw allow from ${cp.address}
      ufw --force enable`);
    asFound = await rulesOf();
    const nodes = { cp: { roles: ["control-plane", "worker"] } };
    cluster = new LabCluster(lab, { hosts: [cp, w1], kubernetes: true, registry, nodes, spec: { firewall: "open" } });
  });

  afterAll(() => lab?.destroy());

  const json = async (command, edit = {}) => {
    const { stdout, exitCode } = await cluster.attempt(command, edit, "-o", "json");
    return { exitCode, ...JSON.parse(stdout) };
  };
  const checkObjects = () =>
    cluster.kubectl(["-n", "kube-system", "get", "pods,services,networkpolicies", "-o", "name"]);

  /** Makes a change of the network that restarts nothing of it, and applies that with a short wait. */
  function applyChange() {
    cluster.plan.spec.kubernetes = {
      ...cluster.plan.spec.kubernetes,
      kubeProxy: { config: { configSyncPeriod: `${++change + 20}m` } },
    };
    return retry();
  }
  const retry = (edit = {}) => json("apply", { spec: { kubernetes: { readyTimeout: "20s", ...edit } } });
  const errorsOf = ({ problems }) => problems.filter(({ severity }) => severity === "error");

  async function whileDropping(host, match, work) {
    await host.exec(`iptables -t raw -A PREROUTING ${match} -j DROP`);
    try {
      await work();
    } finally {
      await host.exec(`iptables -t raw -D PREROUTING ${match} -j DROP`);
    }
  }

  it("builds a cluster behind firewalld and ufw, and leaves nothing of the check", async () => {
    expect((await cluster.apply()).stderr).toMatch(/check the pod network/);
    expect(await lab.exec(["curl", "-sk", `https://${cp.address}:6443/livez`])).toMatchObject({ stdout: "ok" });
    await eventually(async () => expect(await checkObjects()).not.toContain("network-check"));
    await eventually(async () => expect(await w1.output("systemctl list-units --all")).not.toContain("network-check"));
    expect((await cluster.apply()).stderr).not.toMatch(/check the pod network/);
  });

  it("lets in a node that is added later, and keeps the rules through a reload", async () => {
    await cp.exec("firewall-cmd --reload");
    await cluster.apply({ hosts: [cp, w1, w2] });
    expect(await cluster.readiness()).toEqual({ cp: "True", w1: "True", w2: "True" });
  });

  it("names the pair whose pods cannot talk, and fails every retry until they can", async () => {
    const subnet = await cluster.kubectl(["get", "node", "w1", "-o=jsonpath={.spec.podCIDR}"]);
    await whileDropping(w2, `-s ${subnet} -p tcp --dport 7443`, async () => {
      for (const attempt of [applyChange, retry]) {
        const result = await attempt();
        expect(result.exitCode).toBe(1);
        expect(errorsOf(result)).toMatchObject([
          {
            code: "pod-network-failed",
            message: expect.stringContaining("a pod on w1 cannot reach a pod on w2"),
            remedy: expect.stringContaining(`between w1 (${w1.address}) and w2 (${w2.address})`),
          },
        ]);
      }
      // Neither a check that passes without w2 nor one whose pods are refused ends the failure.
      expect(await cluster.attempt("apply", {}, "--limit", "cp,w1")).toMatchObject({ exitCode: 0 });
      await cluster.kubectl(["-n", "kube-system", "create", "quota", "none", "--hard=pods=0"]);
      const refused = await retry();
      await cluster.kubectl(["-n", "kube-system", "delete", "quota", "none"]);
      expect(errorsOf(refused)[0].message).toContain("quota");
      expect((await cluster.kkctl("status")).stdout).toContain("a pod on w1 cannot reach a pod on w2");
      expect((await json("diff")).problems).toMatchObject([{ code: "pod-network-failed", nodes: ["w1"] }]);
    });
    expect(await retry()).toMatchObject({ exitCode: 0 });
    expect(await cluster.kkctl("status")).toMatchObject({ exitCode: 0 });
  });

  it("checks the others when a node fails within the budget, and all of them at the next apply", async () => {
    const podsOfW2 = () => w2.output("journalctl -u containerd | grep -c 'RunPodSandbox.*kkctl-network-check'");
    const before = await podsOfW2();
    const kubernetes = { kubeProxy: { config: { configSyncPeriod: "18m" } } };
    const spec = {
      kubernetes,
      rollout: { canary: 0, maxFailures: 1 },
      files: [{ path: "/etc/motd", content: "changed" }],
      hooks: { before: [{ name: "fail", run: "false", select: { nodes: ["w2"] } }] },
    };
    const { run } = await json("apply", { spec });
    const { tasks } = JSON.parse((await cluster.kkctl("runs", "show", run.id, "-o", "json")).stdout);
    const probes = tasks.filter(({ phase }) => phase === "probe").map(({ node, state }) => `${node} ${state}`);
    expect([run.state, ...probes]).toEqual(["succeeded", "cp succeeded", "w1 succeeded", "w2 skipped"]);
    expect(await podsOfW2()).toBe(before);
    expect((await cluster.apply({ spec: { kubernetes } })).stderr).toMatch(/check the pod network/);
    expect(await podsOfW2()).not.toBe(before);
  });

  it.each([
    ["only small packets arrive", () => w2, `-d ${PODS} -p udp -m length --length 1401:65535`, /1500 bytes are lost/],
    ["a node cannot reach pods", () => w2, `-s 10.99.0.12 -d ${PODS}`, /w1 itself cannot reach a pod on w2/],
    ["Services do not work", () => w2, "-d 10.233.0.0/18 -p tcp --dport 7443", /a pod on w2 cannot reach a Service/],
    [
      "DNS does not answer pods",
      () => w2,
      "-d 10.233.0.0/18 -p udp --dport 53",
      /on w2 gets no answer from cluster DNS/,
    ],
  ])("fails if %s", async (_, hostOf, match, message) => {
    await whileDropping(hostOf(), match, async () => {
      expect(errorsOf(await retry({ kubeProxy: { config: { configSyncPeriod: "19m" } } }))[0].message).toMatch(message);
    });
  });

  it("forgets a failure when the plan turns the check off", async () => {
    expect(await retry({ network: { check: false } })).toMatchObject({ exitCode: 0 });
    expect(await cluster.kkctl("status")).toMatchObject({ exitCode: 0 });
    await eventually(async () => expect(await checkObjects()).not.toContain("network-check"));
  });

  it("passes with kube-proxy in its nftables mode", async () => {
    const { stderr } = await cluster.apply({ spec: { kubernetes: { kubeProxy: { config: { mode: "nftables" } } } } });
    expect(stderr).toMatch(/check the pod network/);
    expect(await w2.output("curl -s localhost:10249/proxyMode")).toBe("nftables");
  });

  it("stops trusting a node that is removed", async () => {
    await cluster.apply({ hosts: [cp, w1] }, "--remove-node", "w2");
    expect((await rulesOf()).join()).not.toContain(w2.address);
  });

  it("takes back its own rules at a reset, and no others", async () => {
    expect(await cluster.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    expect(await rulesOf()).toEqual(asFound);
  });
});
