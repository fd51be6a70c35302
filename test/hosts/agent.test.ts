import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { AGENT_PORT } from "../../shared/product.ts";
import { blockStep, connectAgent, fileStep, releaseStep, revertStep, step } from "../agent/agents.ts";
import { createLab, describeLab, eventually, startRegistry } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

describeLab("an agent on a host with systemd", () => {
  let lab: Awaited<ReturnType<typeof createLab>>;
  let host: Awaited<ReturnType<typeof lab.up>>;
  let connect: () => ReturnType<typeof connectAgent>;

  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1", { variant: "containerd" });
    const { port, credentials, close } = await startLabAgent(lab, host);
    close();
    connect = () => connectAgent(port, credentials);
  });
  afterAll(() => lab?.destroy());

  /** A new connection, once the agent answers one. */
  async function reach() {
    const client = await eventually(async () => {
      const attempt = connect();
      await attempt.getFacts({}, { timeoutMs: 3000 }).catch((error) => {
        attempt.close();
        throw error;
      });
      return attempt;
    });
    onTestFinished(client.close);
    return client;
  }

  async function apply(client, steps, options) {
    const result = await client.run(steps, options);
    expect(result.failure).toBeUndefined();
    return result;
  }

  it("installs a package, configures containerd and pulls an image by its typed calls", async () => {
    const client = await reach();
    const registry = await startRegistry(lab);
    await registry.pushImage("team/app:1");
    const ref = `${registry.host}/team/app:1`;
    const body = { case: "content", value: Buffer.from(`[host."${registry.url}"]\n`) };
    const calls = {
      installPackages: { packages: { packages: [{ name: "lab-hello" }] } },
      writeFile: { file: { path: `/etc/containerd/certs.d/${registry.host}/hosts.toml`, body } },
      configureContainerd: { containerd: { sandboxImage: ref } },
      pullImage: { image: { ref } },
    };
    for (const [id, request] of Object.entries(calls)) {
      const { result } = await client[id]({ header: { id, epoch: 1n }, ...request });
      expect([id, result.failure, result.changes.length]).toEqual([id, undefined, 1]);
    }
    expect(await host.exists("/usr/share/lab-hello/version")).toBe(true);
    expect(await host.readFile("/etc/containerd/config.toml")).toContain(`sandbox_image = "${ref}"`);
    expect(await host.output("ctr -n k8s.io images ls -q")).toContain(ref);
  });

  it("sees at once what is done to containerd's unit by hand, however recently it looked", async () => {
    const client = await reach();
    const steps = [service("containerd.service")];
    const afterDoing = async (line) => {
      await host.exec("sleep 0.2"); // an answer is remembered only once systemd's files have settled
      await client.getFacts({});
      await host.exec(line);
      const { facts } = await client.getFacts({});
      return [facts.containerd.killMode, ...(await client.inspect({ steps })).changes.map(({ summary }) => summary)];
    };
    const dropIn = "/run/systemd/system/containerd.service.d";
    expect(await afterDoing("systemctl disable containerd")).toEqual(["process", "enable containerd.service"]);
    expect(await afterDoing("systemctl enable containerd")).toEqual(["process"]);
    expect(await afterDoing("systemctl stop containerd")).toEqual(["process", "start containerd.service"]);
    expect(await afterDoing("systemctl start containerd")).toEqual(["process"]);
    const mixed = `mkdir -p ${dropIn}; printf '[Service]\\nKillMode=mixed\\n' >${dropIn}/z.conf; systemctl daemon-reload`;
    expect(await afterDoing(mixed)).toEqual(["mixed"]);
    expect(await afterDoing(`rm -r ${dropIn}; systemctl daemon-reload`)).toEqual(["process"]);
  });

  it("does not call containerd healthy on the word of a look from before it died", async () => {
    const client = await reach();
    await host.exec("sleep 0.2");
    await client.getFacts({});
    const health = step("health", "health", { units: ["containerd.service"], cri: true, timeoutSeconds: 1 });
    await apply(client, [health]);
    onTestFinished(() => host.exec("systemctl restart containerd"));
    const { failure } = await client.run([command("kill", "kill -9 $(systemctl show -P MainPID containerd)"), health]);
    expect(failure).toMatchObject({ code: "unhealthy" });
  });

  const killAgent = () => host.exec("kill -9 $(systemctl show -P MainPID kk-agent)");
  const command = (id, line) => step(id, "command", { argv: ["sh", "-c", line] });
  const service = (unit) => step(`service:${unit}`, "service", { unit, enabled: true, running: true });

  /** A daemon that notes the configuration it starts with, and cannot start with `bad`. */
  function app(name, config, extra = "") {
    const unit = `[Service]\nExecStartPre=/bin/sh -c 'cat /etc/${name}.conf >>/run/${name}.starts; ! grep -q bad /etc/${name}.conf'\nExecStart=/bin/sleep infinity\n${extra}\n[Install]\nWantedBy=multi-user.target\n`;
    return [
      fileStep(`/etc/systemd/system/${name}.service`, unit, {}, { restart: [name] }),
      fileStep(`/etc/${name}.conf`, `${config} `, {}, { restart: [`${name}.service`] }),
      service(name),
    ];
  }
  const startsOf = async (name) => (await host.readFile(`/run/${name}.starts`)).trim();

  it("starts a unit once, restarts it once for two changes, and releases it without a trace", async () => {
    const client = await reach();
    await apply(client, app("once", "1"));
    await apply(client, app("once", "2", "Environment=NEW=1"));
    expect((await apply(client, app("once", "2", "Environment=NEW=1"))).changes).toEqual([]);
    expect(await startsOf("once")).toBe("1 2");
    expect(await host.output("tr '\\0' ' ' </proc/$(systemctl show -P MainPID once)/environ")).toContain("NEW=1");

    await host.exec("systemctl stop once");
    expect(await client.getNodeState({})).toMatchObject({
      drift: [{ summary: "start once" }],
      health: [{ code: "unhealthy" }],
    });
    await apply(client, app("once", "2", "Environment=NEW=1").slice(0, 1).concat(app("once", "3")[1]));
    expect(await startsOf("once")).toBe("1 2");

    await apply(client, app("once", "").toReversed().map(releaseStep));
    expect(await host.output("systemctl show -P LoadState once; find /etc -name 'once.*'")).toBe("not-found");
  });

  it("reverts a task whose restart failed, and brings the unit back", async () => {
    const client = await reach();
    await apply(client, app("canary", "good"));
    const sysctl = step("sysctl:ttl", "sysctl", { key: "net.ipv4.ip_default_ttl", value: "77" });
    const state = () =>
      host.output(
        "cat /proc/sys/net/ipv4/ip_default_ttl; find /etc -type f | sort | xargs sha256sum; systemctl is-active canary || true",
      );
    const before = await state();

    const { failure } = await client.run([sysctl, ...app("canary", "bad")], { id: "bad" });
    expect(failure).toMatchObject({ code: "service-failed", step: "service:canary" });
    const { changes } = await client.inspect({ steps: app("canary", "bad") });
    expect(changes.map(({ summary }) => summary)).toContain("restart canary.service for file:/etc/canary.conf");

    await apply(client, [revertStep("bad")]);
    expect([await state(), await startsOf("canary")]).toEqual([before, "good bad good"]);
    expect(await client.getNodeState({})).toMatchObject({ drift: [], health: [] });
  });

  it("after SIGKILL, waits for the program it left, repeats no finished action, and still restarts the unit", async () => {
    const client = await reach();
    await apply(client, app("crash", "1"));
    const steps = [
      command("first", "echo first >>/run/hooks"),
      app("crash", "2")[1],
      command("slow", "echo begin >>/run/hooks; until [ -e /run/proceed ]; do sleep 0.1; done; echo end >>/run/hooks"),
    ];
    const cut = client.run(steps, { id: "crash" }).catch(({ code }) => code);
    await eventually(() =>
      host.exec("grep -q begin /run/hooks && grep -q ^$(pgrep -of 'echo [b]egin') /var/lib/kkctl/programs"),
    );
    await killAgent();
    expect([await cut, await startsOf("crash")]).toEqual(["unreachable", "1"]);

    const events = [];
    for await (const { event } of (await reach()).runTask({ header: { id: "crash", epoch: 1n }, steps })) {
      events.push(event);
      if (event.case === "heartbeat") await host.exec("touch /run/proceed");
    }
    expect(events[0].value.kind.value).toContain("waiting for process");
    expect(events.at(-1).value.failure).toBeUndefined();
    expect([await host.readFile("/run/hooks"), await startsOf("crash")]).toEqual([
      "first\nbegin\nend\nbegin\nend\n",
      "1 2",
    ]);
  });

  it("edits a file that is a bind mount", async () => {
    const client = await reach();
    await host.exec("cp /etc/hosts /run/hosts && mount --bind /run/hosts /etc/hosts");
    const before = await host.readFile("/etc/hosts");
    const block = blockStep("/etc/hosts", "10.1.2.3 example.test");
    await apply(client, [block]);
    expect(await host.readFile("/run/hosts")).toContain("10.1.2.3 example.test\n");
    await apply(client, [releaseStep(block)]);
    expect([await host.readFile("/etc/hosts"), await host.output("ls -A /etc | grep -c kkctl-new || true")]).toEqual([
      before,
      "0",
    ]);
  });

  it("leaves the old file whole on a full disk, and carries on once there is room", async () => {
    const client = await reach();
    await host.exec("mkdir /small && mount -t tmpfs -o size=64k tmpfs /small && echo old >/small/file");
    const large = fileStep("/small/file", "x".repeat(100_000));
    const { failure } = await client.run([large]);
    expect(failure).toMatchObject({
      code: "disk-full",
      step: "file:/small/file",
      message: expect.stringContaining("/small/file"),
    });
    expect(await host.output("ls -A /small; cat /small/file")).toBe("file\nold");
    await host.exec("mount -o remount,size=1m /small");
    await apply(client, [large]);
  });

  it("changes nothing that it cannot journal, and can still revert, when its own disk is full", async () => {
    await host.exec(
      "systemctl stop kk-agent; cp -a /var/lib/kkctl /run/state; mount -t tmpfs -o size=2m tmpfs /var/lib/kkctl",
    );
    await host.exec("cp -a /run/state/. /var/lib/kkctl; systemctl start kk-agent; echo old >/etc/full");
    const client = await reach();
    await apply(client, [fileStep("/etc/full", "new\n")], { id: "roomy" });
    await host.exec("cat /dev/zero >/var/lib/kkctl/filler || true");

    const bytes = Buffer.alloc(100_000);
    await expect(client.putBlob(toChunks(digestOf(bytes), [bytes]))).rejects.toMatchObject({ code: "disk-full" });
    await host.exec("cat /dev/zero >>/var/lib/kkctl/filler || true");
    const { failure } = await client.run([fileStep("/etc/other", "x".repeat(10_000))], { id: "cramped" });
    expect([failure.code, await host.exists("/etc/other")]).toEqual(["disk-full", false]);
    await apply(client, [revertStep("roomy", "cramped")]);
    expect(await host.readFile("/etc/full")).toBe("old\n");
    await host.exec("rm /var/lib/kkctl/filler");
  });

  /** A firewall that spares open connections, as most do. */
  const firewall = (verdict) => [
    fileStep(
      "/etc/wall",
      `#!/bin/sh\niptables -F INPUT\niptables -A INPUT -p tcp --syn --dport ${AGENT_PORT} -j ${verdict}\n`,
      { mode: 0o755 },
      { restart: ["wall"] },
    ),
    fileStep("/etc/systemd/system/wall.service", "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/etc/wall\n"),
    service("wall"),
  ];
  const header = (id) => ({ header: { id, epoch: 1n } });

  it("keeps a change that is confirmed over a new connection, and only a new one", async () => {
    const client = await reach();
    expect((await apply(client, [fileStep("/etc/plain", "1")], { confirmSeconds: 60 })).needsConfirmation).toBe(false);
    expect((await apply(client, firewall("ACCEPT"), { id: "open", confirmSeconds: 60 })).needsConfirmation).toBe(true);
    await expect(client.confirm(header("open"))).rejects.toThrow("the connection that brought the task");
    await (await reach()).confirm(header("open"));
    await killAgent();
    expect((await apply(await reach(), [], { id: "open" })).needsConfirmation).toBe(false);
  });

  it.each([
    ["", false],
    [", across a restart of the agent", true],
  ])("undoes a change that cuts the node off%s", async (_, kill) => {
    const client = await reach();
    await apply(client, firewall("ACCEPT"));
    const id = `wall-${kill}`;
    await apply(client, firewall("REJECT"), { id, confirmSeconds: 3 });
    if (kill) await killAgent();
    await eventually(async () => expect(await host.readFile("/etc/wall")).toContain("ACCEPT"));

    const again = await reach();
    await expect(again.confirm(header(id))).rejects.toMatchObject({ code: "not-confirmed" });
    expect((await again.run(firewall("REJECT"), { id })).failure.code).toBe("not-confirmed");
    expect(await host.output("iptables -S INPUT")).not.toContain("REJECT");
  });
});
