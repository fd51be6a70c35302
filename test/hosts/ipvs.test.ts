import { existsSync } from "node:fs";
import { afterAll, beforeAll, expect, it } from "vitest";
import { ipSetEntries } from "../../agent/system/ip-sets.ts";
import { step } from "../../compile/core/steps.ts";
import { createLab, describeLab, labPlan, runKkctl, startRegistry, VERSIONS } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

// What needs IPVS in the kernel is in test/vm/ipvs.test.ts.
describeLab("kube-proxy's IPVS mode, without IPVS", () => {
  let lab;
  beforeAll(async () => {
    lab = await createLab();
  });
  afterAll(() => lab?.destroy());

  // A lab host can load no module, but it has those that the machine has loaded.
  it.skipIf(existsSync("/proc/net/ip_vs"))("is refused before anything changes", async () => {
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const host = await lab.up("n1");
    const spec = { kubernetes: { kubeProxy: { config: { mode: "ipvs" } } } };
    const plan = await labPlan(lab, { hosts: [host], kubernetes: true, registry, spec });
    const { exitCode, stdout } = await runKkctl(["apply", plan.path, "-o", "json"], { lab });
    const errors = JSON.parse(stdout).problems.filter(({ severity }) => severity === "error");
    expect({ exitCode, errors }).toMatchObject({ exitCode: 1, errors: [{ code: "ipvs-missing", nodes: ["n1"] }] });
    expect(await host.output("ls /etc/modules-load.d; command -v conntrack || true")).not.toMatch(/kkctl|conntrack/);
  });

  it.each(["perl", "python3"])("has the entries of its IP sets read through %s, however many", async (relay) => {
    const host = await lab.up(relay, { variant: "dnf", packages: ["ipset"] });
    await host.exec(`ipset create many hash:ip,port && ipset add many 10.233.0.0/20,udp:53
      ipset create six hash:ip,port family inet6 && ipset add six fd00:2::80,tcp:8080
      ipset create ports bitmap:port range 0-65535 && ipset add ports 30080`);
    const tryRun = async (argv, { input }) =>
      argv[0] === relay ? host.exec(argv, { input, check: false }) : { exitCode: 127 };
    const entriesOf = (name) => ipSetEntries(name, { host: { tryRun } });
    const many = await entriesOf("many");
    expect(many).toHaveLength(4096);
    expect(many).toContainEqual({ address: "0ae90003", protocol: 17, port: 53 });
    expect(await entriesOf("six")).toEqual([{ address: "fd000002000000000000000000000080", protocol: 6, port: 8080 }]);
    expect(await entriesOf("ports")).toEqual([{ port: 30080 }]);
    await expect(entriesOf("absent")).rejects.toThrow("error 2");
  });

  it("has its IP sets destroyed by a reset on a node with no ipset, through Perl or through Python", async () => {
    const host = await lab.up("n2", { variant: "dnf", packages: ["ipset"] });
    const agent = await startLabAgent(lab, host);
    const value = { adopted: true, network: { setPrefixes: ["cali"] } };
    await host.exec("mv $(realpath /usr/sbin/ipset) /root/ipset && /root/ipset create blocked hash:ip");
    // The lab itself needs Perl, so the agent is only made to miss it.
    const hidePerl = "printf '#!/bin/sh\\nexit 127\\n' >/usr/local/sbin/perl && chmod +x /usr/local/sbin/perl";
    for (const hide of ["true", hidePerl]) {
      await host.exec(`${hide}
        /root/ipset create KUBE-CLUSTER-IP hash:ip,port && /root/ipset add KUBE-CLUSTER-IP 10.233.0.1,tcp:443
        /root/ipset create cali40all hash:net`);
      await agent.apply([step("kubernetes:reset", { case: "kubernetesReset", value })]);
      expect(await host.output("/root/ipset list -name")).toBe("blocked");
    }
    agent.close();
  });
});
