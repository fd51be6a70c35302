import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { fileStep, step } from "../../compile/core/steps.ts";
import { createLab, describeLab, eventually, type Host, type Lab } from "../support/index.ts";
import { type LabAgent, startLabAgent } from "../support/lab-agent.ts";

const INSTALL = "[Install]\nWantedBy=multi-user.target\n";
const SLEEP = "ExecStart=/bin/sleep infinity";

const unitFile = (name, lines, install = INSTALL) =>
  fileStep(`/etc/systemd/system/${name}.service`, `[Service]\n${lines}\n${install}`);
const service = (name, more = {}) =>
  step(`service:${name}`, {
    case: "service",
    value: { unit: `${name}.service`, enabled: true, running: true, ...more },
  });
const sysctl = (key, value) => step(`sysctl:${key}`, { case: "sysctl", value: { key, value } });
const kernelModule = (name) => step(`module:${name}`, { case: "kernelModule", value: { name } });
const command = (value) => step("hook", { case: "command", value });
const health = (value) => step("health", { case: "health", value: { timeoutSeconds: 1, ...value } });
const sh = (script) => ["/bin/sh", "-c", script];

describeLab("host settings", () => {
  let lab: Lab;
  let host: Host;
  let agent: LabAgent;

  beforeAll(async () => {
    lab = await createLab();
    host = await lab.up("n1");
    agent = await startLabAgent(lab, host);
  });

  afterAll(async () => {
    agent?.close();
    await lab?.destroy();
  });

  const stateOf = (name) => host.output(`echo $(systemctl is-enabled ${name}) $(systemctl is-active ${name})`);
  const valueOfKey = (key) => host.output(["sysctl", "--values", key]);

  it("reports the host's facts", async () => {
    const { facts } = await agent.client.getFacts({ programs: ["ip", "socat"], folders: ["/var/lib/not/yet"] });
    expect(facts.host).toMatchObject({ hostname: "n1", osId: "debian", packageManager: "apt", firewall: "" });
    expect(facts.host.addresses).toContain(`${host.address}/24`);
    expect(Object.keys(facts.host.programs)).toEqual(["ip"]);
    expect(facts.host.freeBytes["/var/lib/not/yet"]).toBeGreaterThan(0n);

    await agent.apply([unitFile("firewalld", SLEEP), service("firewalld")]);
    expect((await agent.client.getFacts({})).facts.host.firewall).toBe("firewalld");
    await agent.release(service("firewalld"));
    expect((await agent.client.getFacts({})).facts.host.firewall).toBe("");
  });

  describe("services", () => {
    it("diffs a unit that is not there yet, starts it once, and reverts to none", async () => {
      const steps = [unitFile("fresh", SLEEP), service("fresh")];
      expect(await agent.diff(steps)).toContain("enable and start fresh.service");
      const task = await agent.apply(steps);
      expect(await stateOf("fresh")).toBe("enabled active");
      expect((await agent.apply(steps)).changes).toEqual([]);
      await agent.revert(task);
      expect(await stateOf("fresh")).toBe("not-found inactive");
    });

    it("gives a released unit its earlier state back", async () => {
      await agent.apply([unitFile("theirs", SLEEP)]);
      await host.exec("systemctl enable --now theirs");
      await agent.apply([service("theirs", { enabled: false, running: false })]);
      expect(await stateOf("theirs")).toBe("disabled inactive");
      await agent.release(service("theirs"));
      expect(await stateOf("theirs")).toBe("enabled active");
    });

    it("accepts a static unit, an alias, and a one-shot service that has run", async () => {
      const steps = [
        ...[unitFile("static", SLEEP, ""), service("static")],
        ...[unitFile("once", "Type=oneshot\nExecStart=/bin/true"), service("once")],
        service("sshd"),
      ];
      await agent.apply(steps);
      expect(await stateOf("static")).toBe("static active");
      expect(await agent.diff(steps)).toEqual([]);
    });

    it("leaves a masked unit masked, and names one that does not exist", async () => {
      await host.exec("systemctl mask hidden");
      expect(await agent.diff([service("hidden")])).toEqual([expect.stringContaining("hidden.service is masked")]);
      expect(await agent.diff([service("hidden", { enabled: false, running: false })])).toEqual([]);
      expect((await agent.run([service("typo")])).failure?.message).toBe("the node has no unit typo.service");
    });

    it("quotes the log of a unit that fails to start, and starts it once it is mended", async () => {
      const check = "ExecStartPre=/bin/sh -c 'test -e /run/mended || { echo bad line 3; sleep 0.2; exit 1; }'";
      const steps = [unitFile("broken", `${check}\n${SLEEP}\n[Unit]\nStartLimitBurst=1\nStartLimitIntervalSec=1h`)];
      const { failure } = await agent.run([...steps, service("broken")]);
      expect(failure).toMatchObject({ code: "service-failed", message: expect.stringContaining("bad line 3") });
      await host.exec("touch /run/mended");
      await agent.apply([service("broken")]);
    });

    it("gives up on a start that never ends", async () => {
      const stuck = unitFile("stuck", `Type=notify\nTimeoutStartSec=infinity\n${SLEEP}`, "");
      const { failure } = await agent.run([stuck, service("stuck", { timeoutSeconds: 1 })]);
      expect(failure?.message).toContain("stuck.service did not start within 1 s");
    });
  });

  describe("sysctls", () => {
    it("puts the old value back on release, through a change of value", async () => {
      const key = "net.ipv4.tcp_fin_timeout";
      const old = await valueOfKey(key);
      await agent.apply([sysctl(key, "31")]);
      await agent.apply([sysctl(key, "32")]);
      await agent.release(sysctl(key, "32"));
      expect(await valueOfKey(key)).toBe(old);
      expect(await host.output("ls /etc/sysctl.d", { check: false })).not.toContain(key);
    });

    it.each([
      ["net.ipv4.no_such_key", "1", "has no setting"],
      ["net.ipv4.ip_default_ttl", "999", "refused"],
      ["net.ipv4.tcp_rmem", "8192 nonsense", "net.ipv4.tcp_rmem"],
      ["net.ipv4.ip_local_reserved_ports", "1,2,3", "back as 1-3"],
    ])("changes nothing for %s = %s", async (key, value, cause) => {
      const snapshot = () => host.output(`sysctl ${key}; ls /etc/sysctl.d`, { check: false });
      const before = await snapshot();
      const { failure } = await agent.run([sysctl(key, value)]);
      expect(failure).toMatchObject({ code: "kernel-refused", message: expect.stringContaining(cause) });
      expect(await snapshot()).toBe(before);
    });
  });

  it("names a kernel module that cannot be loaded, and does not list it for the next boot", async () => {
    const { failure } = await agent.run([kernelModule("no_such_module")]);
    expect(failure).toMatchObject({ code: "kernel-refused", message: expect.stringContaining("no_such_module") });
    expect(await host.exists("/etc/modules-load.d/kkctl-no_such_module.conf")).toBe(false);
  });

  describe("commands", () => {
    it("runs until its guard passes, with its output in the log", async () => {
      const argv = sh('echo "out $WORD"; echo err >&2; touch /run/done');
      const steps = [command({ name: "greet", argv, unless: ["test", "-e", "/run/done"], env: { WORD: "a $b" } })];
      const { changes, log } = await agent.apply(steps);
      expect([changes, log.sort()]).toEqual([["run greet"], ["err", "out a $b"]]);
      expect((await agent.apply(steps)).changes).toEqual([]);
    });

    it("ends all of a command's processes at its time-out", async () => {
      const { failure } = await agent.run([command({ argv: sh("sleep 4321 & sleep 4321"), timeoutSeconds: 1 })]);
      expect(failure?.message).toContain("did not finish within 1 s");
      await eventually(async () => !(await host.output(["ps", "-e", "-o", "args"])).includes("sleep 4321"));
    });
  });

  describe("health", () => {
    it("passes running units, and a stopped one that was only to be restarted", async () => {
      await agent.apply([unitFile("idle", SLEEP)]);
      const sound = health({ units: ["ssh.service"], restarted: ["idle.service"], checks: [{ argv: ["true"] }] });
      expect((await agent.apply([sound])).changes).toEqual([]);
      expect((await agent.run([health({ units: ["idle.service"] })])).failure?.code).toBe("unhealthy");
    });

    it("catches a unit that starts and then keeps dying", async () => {
      const dying = "ExecStart=/bin/sh -c 'echo lost my socket; sleep 0.5; exit 1'\nRestart=always\nRestartSec=0";
      await agent.apply([unitFile("flapping", `${dying}\n[Unit]\nStartLimitIntervalSec=0`)]);
      await host.exec("systemctl start flapping");
      const { failure } = await agent.run([health({ restarted: ["flapping.service"] })]);
      await host.exec("systemctl stop flapping");
      expect(failure).toMatchObject({ code: "unhealthy", message: expect.stringContaining("lost my socket") });
    });

    it("tries a check again until its time is up", async () => {
      const secondTime = { argv: sh("test -e /run/tried || { touch /run/tried; exit 1; }") };
      await agent.apply([health({ checks: [secondTime], timeoutSeconds: 60 })]);
      const { failure } = await agent.run([health({ checks: [{ name: "web", argv: sh("echo 503; exit 1") }] })]);
      expect(failure?.message).toMatch(/^the check "web" failed:.*\n503$/s);
    });

    it("fails where no container runtime answers", async () => {
      expect((await agent.run([health({ cri: true })])).failure?.message).toContain("container runtime");
    });
  });

  it("keeps sysctls, modules, services and swap as planned through a power cycle", async () => {
    const fstab = "# mounts\n/swapfile none swap sw 0 0\n";
    await host.writeFile("/etc/fstab", fstab);
    await host.writeFile("/etc/systemd/system/extra.swap", `[Swap]\nWhat=/extra\n${INSTALL}`);
    await host.writeFile("/etc/sysctl.d/99-theirs.conf", "net.ipv4.tcp_keepalive_time = 111\n");
    const swapOff = step("swap", { case: "swapOff", value: {} });
    const steps = [
      ...[kernelModule("overlay"), kernelModule("br_netfilter"), swapOff],
      ...[sysctl("net.ipv4.tcp_keepalive_time", "222"), sysctl("net.ipv4.ip_local_port_range", "20000   60000")],
      ...[unitFile("lasting", SLEEP), service("lasting")],
    ];
    expect((await agent.apply(steps)).changes).toContain("turn swap off (/swapfile, extra.swap)");

    await host.exec("systemctl disable broken");
    await host.powerOff();
    await host.powerOn();
    await agent.ready();
    expect(await valueOfKey("net.ipv4.tcp_keepalive_time")).toBe("222");
    expect(await host.readFile("/etc/modules-load.d/kkctl-br_netfilter.conf")).toMatch(/^br_netfilter$/m);
    // The unit is never started here: its conditions are only evaluated.
    const conditions = () => host.exec("systemd-analyze condition --unit=extra.swap", { check: false });
    expect((await conditions()).exitCode).toBe(1);
    expect(await agent.diff(steps)).toEqual([]);

    expect((await agent.release(swapOff)).failure).toBeUndefined();
    expect(await host.readFile("/etc/fstab")).toBe(fstab);
    expect((await conditions()).exitCode).toBe(0);
  });
});
