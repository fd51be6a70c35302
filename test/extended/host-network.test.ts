import { createServer } from "node:http";
import { afterAll, beforeAll, expect, it } from "vitest";
import { loseCarrier, networkdSettled, useNetworkd } from "../support/host-network.ts";
import {
  createLab,
  describeLab,
  eventually,
  type Host,
  LabCluster,
  startRegistry,
  VERSIONS,
  webPod,
  webService,
} from "../support/index.ts";

// The tests share one cluster and run in order.
describeLab("a cluster on hosts with systemd-networkd and firewalld", () => {
  let lab, cluster, cp: Host, worker: Host;
  const pods = {};

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const options = { variant: "containerd", packages: ["firewalld"] };
    [cp, worker] = await Promise.all([lab.up("cp", options), lab.up("worker", options)]);
    await Promise.all([cp, worker].map(useNetworkd));
    // With a direct rule, firewalld empties iptables at each reload, as its older versions always do.
    await worker.exec("firewall-cmd --permanent --direct --add-rule ipv4 filter INPUT 0 -s 192.0.2.7 -j DROP");
    await worker.exec("firewall-cmd --reload");
    const nodes = { cp: { roles: ["control-plane", "worker"] } };
    cluster = new LabCluster(lab, { hosts: [cp], kubernetes: true, registry, nodes });
  });

  afterAll(() => lab?.destroy());

  /** Applies the plan, and runs on each node the firewalld commands that it is told to. Gives those problems' codes. */
  async function applyAndFollow(): Promise<string[]> {
    const { stdout } = await cluster.attempt("apply", {}, "-o", "json");
    const problems = JSON.parse(stdout).problems.filter(({ remedy }) => remedy.includes("`firewall-cmd"));
    for (const { nodes, remedy } of problems) {
      for (const host of [cp, worker].filter(({ name }) => nodes.includes(name))) await host.exec(remedy.split("`")[1]);
    }
    return problems.map(({ code, nodes }) => `${code} ${nodes}`).sort();
  }

  const fromPod = (name: string, url: string) => cluster.kubectl(["exec", name, "--", "wget", "-qO-", "-T3", url]);
  const fromNode = (host: Host, url: string) => host.output(["curl", "-sSm3", url]);

  const allMeet = () =>
    eventually(
      async () => {
        expect(await fromPod("on-cp", `http://${pods.worker}:8080`)).toBe("on-worker");
        expect(await fromPod("on-worker", "http://on-cp.default.svc.cluster.local:8080")).toBe("on-cp");
        expect(await fromNode(cp, `http://${pods.worker}:8080`)).toBe("on-worker");
        expect(await fromNode(worker, `http://${pods.cp}:8080`)).toBe("on-cp");
      },
      { timeout: 180_000, interval: 1000 },
    );

  it("is built, and gains a node, by following the remedies", async () => {
    expect(await applyAndFollow()).toEqual(["unreachable cp"]);
    expect(await applyAndFollow()).toEqual(["firewall-active cp"]);

    cluster.plan.hosts = [cp, worker];
    expect(await applyAndFollow()).toEqual(["unreachable worker"]);
    expect(await applyAndFollow()).toEqual([
      "firewall-active cp",
      "firewall-active worker",
      "port-blocked cp",
      "port-blocked worker",
    ]);
    await cluster.apply();
    expect(await cluster.readiness()).toEqual({ cp: "True", worker: "True" });
  }, 1_800_000);

  it("lets pods and nodes reach the other node's pods, and strangers only a NodePort", async () => {
    const service = webService("on-cp");
    service.spec = { ...service.spec, type: "NodePort", ports: [{ port: 8080, nodePort: 30080 }] };
    await eventually(() => cluster.create(webPod("on-cp", "cp"), webPod("on-worker", "worker"), service));
    for (const { name } of [cp, worker]) {
      await cluster.kubectl(["wait", "--for=condition=Ready", "--timeout=180s", `pod/on-${name}`]);
      pods[name] = await cluster.kubectl(["get", "pod", `on-${name}`, "-o=jsonpath={.status.podIP}"]);
    }
    await allMeet();
    expect((await lab.exec(["curl", "-sSm9", "--noproxy", "*", `http://${worker.address}:30080`])).stdout).toBe(
      "on-cp",
    );
    for (const port of [2379, 10250]) await expect(lab.dial(cp.address, port)).rejects.toThrow("EHOSTUNREACH");
  });

  it("keeps them so after networkctl reload and reconfigure, with no agent", async () => {
    for (const host of [cp, worker]) {
      await host.exec("systemctl stop kk-agent");
      await host.exec("touch /etc/systemd/network/eth0.network && networkctl reload && networkctl reconfigure eth0");
      await networkdSettled(host);
    }
    await allMeet();
  });

  it("keeps them so after a lost carrier", async () => {
    await loseCarrier(lab, worker);
    await allMeet();
  });

  it("keeps them so after a reload of the firewall, and pods still get out", async () => {
    for (const host of [cp, worker]) await host.exec("firewall-cmd --reload");
    await allMeet();
    const outside = createServer((request, response) => response.end(request.socket.remoteAddress));
    const { port } = await lab.listen(outside);
    await eventually(() => fromPod("on-worker", `http://${lab.address}:${port}`));
    expect(await worker.output("journalctl -u kkctl-pod-network-watch")).toContain("put the rules back");
  });

  it("has nothing left to apply, and leaves no route or rule after a reset", async () => {
    for (const host of [cp, worker]) await host.exec("systemctl start kk-agent");
    await eventually(async () => expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 }));
    expect(await cluster.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    for (const host of [cp, worker]) {
      expect(await host.output("ip route; iptables-save; systemctl list-units")).not.toMatch(
        /proto 107|KKCTL|kkctl-pod/,
      );
    }
  });
});
