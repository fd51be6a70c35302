import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { connect } from "nats";
import { afterAll, beforeAll, expect, it } from "vitest";
import { COORDINATOR_BUNDLE } from "../coordinator/standing.ts";
import { createLab, describeLab, eventually, labPlan, natsServerPath, runKkctl } from "../support/index.ts";

// The commands are those of docs/guides/standing-coordinator.md and docs/guides/install-agents.md.
describeLab("a standing coordinator on three hosts", () => {
  let lab;
  let replicas;
  let node;
  let out;
  const ok = async (...args) => {
    const result = await runKkctl(args, { lab });
    expect(result, args.join(" ")).toMatchObject({ exitCode: 0 });
    return result.stdout;
  };
  // Port 23 is closed: kkctl has no way to log in to the node.
  const plan = async (spec) => (await labPlan(lab, { hosts: [node], spec: { ssh: { port: 23 }, ...spec } })).path;
  const motd = (content) => [{ path: "/etc/motd", content }];

  beforeAll(async () => {
    lab = await createLab();
    [node, ...replicas] = await Promise.all(["node", "c1", "c2", "c3"].map((name) => lab.up(name)));
    out = join(await lab.tempDir("setup"), "setup");
  });
  afterAll(() => lab?.destroy());

  it("is set up from deploy/", async () => {
    await execa(process.execPath, [
      COORDINATOR_BUNDLE,
      "setup",
      ...replicas.map(({ address }) => address),
      "--out",
      out,
    ]);
    const install = async (host) => {
      await host.copyIn(process.execPath, "/usr/local/bin/node");
      await host.copyIn(COORDINATOR_BUNDLE, "/opt/kk-coordinator.mjs");
      await host.exec("ln -s /opt/kk-coordinator.mjs /usr/local/bin/kk-coordinator");
      await host.copyIn(await natsServerPath("2.9"), "/usr/local/bin/nats-server");
      const { stdout: input } = await execa("tar", ["-C", join(out, host.address), "-c", "."], { encoding: "buffer" });
      await host.exec("d=$(mktemp -d) && tar -C $d -x && sh $d/install-coordinator.sh && rm -r $d", { input });
    };
    await Promise.all(replicas.map(install));
    for (const host of replicas) {
      const log = () => host.output("journalctl -u kk-coordinator -o cat");
      await eventually(async () => expect(await log()).toContain("the coordinator is serving"), { timeout: 120_000 });
    }
    await ok("context", "add", "prod", join(out, "admin.json"));
    await ok("runs", "list");
  });

  it("has NATS refuse a client without the password", async () => {
    const { port, close } = await lab.forward(replicas[0].address, 4222);
    const ca = await readFile(join(out, replicas[0].address, "kk-nats/ca.pem"), "utf8");
    const pass = await readFile(join(out, replicas[0].address, "kk-coordinator/nats-password"), "utf8");
    const options = {
      servers: `127.0.0.1:${port}`,
      tls: { ca, checkServerIdentity: () => undefined },
      reconnect: false,
    };
    await expect(connect(options)).rejects.toThrow(/Authorization Violation/);
    const connection = await connect({ ...options, user: "coordinator", pass });
    expect(connection.info).toMatchObject({ tls_required: true, cluster: "kkctl" });
    await connection.close();
    await close();
  });

  it("takes in a node that joins by token, with no SSH", async () => {
    const archive = join(out, "kk-agent.tar.gz");
    await ok("agent", "package", await plan(), "--out", archive);
    await node.copyIn(archive, "/root/kk-agent.tar.gz");
    await node.writeFile("/root/token", await ok("agent", "token", "node", "--plan", "lab"), 0o600);
    await node.exec(`tar -C /root -xzf /root/kk-agent.tar.gz
      sh /root/kk-agent/install-agent.sh install
      /opt/kkctl/bin/kk-agent join </root/token
      systemctl start kk-agent`);
    await eventually(() => node.exec("ss -Hltn sport = 7441 | grep LISTEN"));
    await ok("apply", await plan({ files: motd("one\n") }));
    expect(await node.readFile("/etc/motd")).toBe("one\n");
  });

  it("finishes a run, and kkctl follows it, when the host that kkctl talks to loses power", async () => {
    const wait = { name: "wait", timeout: "5m", run: "touch /run/waiting; until [ -e /run/go ]; do sleep 0.2; done" };
    const applying = ok("apply", await plan({ files: motd("two\n"), hooks: { before: [wait] } }));
    await eventually(() => node.exists("/run/waiting"));
    // The one that kkctl is connected to.
    const connections = await Promise.all(
      replicas.map((host) => host.output(`ss -Htn sport = 7440 dst ${lab.address}`)),
    );
    await replicas[connections.findIndex((found) => found.includes("ESTAB"))].powerOff();
    await node.exec("touch /run/go");
    await applying;
    expect(await node.readFile("/etc/motd")).toBe("two\n");
    expect(await ok("status")).toContain("node");
  });
});
