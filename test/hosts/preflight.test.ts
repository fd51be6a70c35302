import { afterAll, beforeAll, expect, it } from "vitest";
import { step } from "../../coordinator/compile/steps.ts";
import { factsRequest, preflight } from "../../coordinator/operations/preflight/index.ts";
import { planFromDocument } from "../../coordinator/plan/index.ts";
import { createLab, describeLab, type Host, type Lab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

describeLab("preflight between real hosts", () => {
  let lab: Lab;
  let cp: Host;
  let worker: Host;
  const agents = {};

  beforeAll(async () => {
    lab = await createLab();
    [cp, worker] = await Promise.all([lab.up("cp"), lab.up("worker")]);
    for (const host of [cp, worker]) agents[host.name] = await startLabAgent(lab, host);
  });

  afterAll(async () => {
    for (const agent of Object.values(agents)) agent.close();
    await lab?.destroy();
  });

  async function check() {
    const plan = planFromDocument({
      metadata: { name: "lab" },
      spec: {
        nodes: [
          { name: "cp", address: cp.address, roles: ["control-plane"] },
          { name: "worker", address: worker.address, roles: ["worker"] },
        ],
        kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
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
    return preflight(await Promise.all(plan.spec.nodes.map(survey)), context);
  }

  it("passes sound hosts and leaves no port open", async () => {
    expect(await check()).toEqual([]);
    expect(await cp.output("ss -Hltn")).not.toMatch(/:(6443|2379|10250)\b/);
  });

  it("names the process that has a port", async () => {
    await cp.exec("systemd-run --unit=squatter --socket-property=ListenStream=2380 sleep infinity");
    const problems = await check();
    await cp.exec("systemctl stop squatter.socket");
    expect(problems).toMatchObject([{ nodes: ["cp"], message: "port 2380 is taken by systemd (pid 1)" }]);
  });

  it("finds the port that ufw blocks, and its remedy opens it", async () => {
    await agents.worker.apply([step("ufw", { case: "packages", value: { packages: [{ name: "ufw" }] } })]);
    await worker.exec("sed -i s/^IPV6=yes/IPV6=no/ /etc/default/ufw"); // half as many rules to load
    await worker.exec("ufw logging off && ufw allow 7441/tcp && ufw --force enable");
    const problems = await check();
    expect(problems).toMatchObject([
      { code: "port-blocked", message: `cp cannot reach port 10250 at ${worker.address}: no answer` },
      { code: "firewall-active", warning: true },
    ]);
    await worker.exec(problems[0].remedy.split("`")[1]);
    expect(await check()).toMatchObject([{ code: "firewall-active", warning: true }]);
  });
});
