import { afterAll, afterEach, beforeAll, expect, it, onTestFinished } from "vitest";
import { startHostFleet } from "../support/host-fleet.ts";
import { describeLab, eventually } from "../support/index.ts";

const AGENT = "$(systemctl show -P MainPID kk-agent)";
const conf = (content) => [{ path: "/etc/site.conf", content }];
const withHook = (content, run, rollout = {}) => ({
  files: conf(content),
  hooks: { after: [{ name: "odd", run, timeout: "1h" }] },
  rollout: { onFailure: "halt", ...rollout },
});

describeLab("work that would never end", () => {
  let fleet, host;
  beforeAll(async () => {
    fleet = await startHostFleet(1);
    [host] = fleet.hosts;
  });
  afterEach(() => eventually(fleet.clear));
  afterAll(() => fleet?.lab.destroy());

  it("gives up on a hook that keeps ending the agent", async () => {
    const result = await fleet.apply(withHook("1", `echo >>/run/attempts; kill -9 ${AGENT}`));
    expect(result).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/does not answer; waiting.*went down 3 times/s),
    });
    expect(await host.output("wc -l </run/attempts")).toBe("3");
  });

  it("gives up on a check that does, though no change is journalled", async () => {
    const result = await fleet.apply({ checks: [{ name: "fatal", run: `kill -9 ${AGENT}` }] });
    expect(result).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("result unknown on n1") });
  });

  it("survives a gigabyte with no line end, and keeps a bounded log", async () => {
    const pid = await host.output(`echo ${AGENT}`);
    expect(
      await fleet.apply(withHook("2", "head -c 1000000000 /dev/zero | tr '\\0' x; echo; echo last")),
    ).toMatchObject({ exitCode: 0 });
    expect(await host.output(`echo ${AGENT}`)).toBe(pid);
    const output = (await fleet.json("runs", "show")).log.filter(({ kind }) => kind === "output");
    expect(output.map(({ text }) => text)).toEqual([`${"x".repeat(4000)} [cut]`, "last"]);
  });

  it("ends a cancelled run whose hook hangs, says so meanwhile, and leaves the hook owed", async () => {
    const { child } = await fleet.startApply(withHook("3", "touch /run/hanging; sleep 3000"));
    await eventually(async () => expect(await host.exists("/run/hanging")).toBe(true));
    expect((await fleet.kkctl("status")).stdout).toMatch(/Run \S+ is running: apply of lab/);
    expect(await fleet.kkctl("runs", "cancel")).toMatchObject({ exitCode: 0 });
    expect(await child).toMatchObject({
      exitCode: 1,
      stdout: expect.stringMatching(/cancelled after .*1 node changed/),
      stderr: expect.stringContaining("still working on n1 (change"),
    });
    expect(await host.output("grep -la '^sleep.3000' /proc/*/cmdline || true")).toBe("");
    expect((await fleet.json("status")).nodes[0].debt.owed).toEqual(['the hook "odd"']);
  });

  it("calls a lost result unknown, waits as long as the plan says, and asks the agent later", async () => {
    const spec = withHook("4", "test -e /var/cut || { touch /var/cut; sleep 3000; }", { waitForAgent: "2s" });
    const { child } = await fleet.startApply(spec);
    await eventually(async () => expect(await host.exists("/var/cut")).toBe(true));
    await host.powerOff();
    const { stdout, stderr } = await child;
    expect([stdout, stderr]).toEqual([
      expect.stringContaining("result unknown on n1"),
      expect.stringContaining("up to 2 s"),
    ]);
    expect(stdout).not.toContain("nothing changed");
    await host.powerOn();
    await eventually(async () => expect((await fleet.json("runs", "show")).run.unknownNodes).toEqual([]));
    // The agent undoes what was never confirmed, and the run's record says whichever is so.
    const changed = (await host.exists("/etc/site.conf")) ? 1 : 0;
    expect((await fleet.json("runs", "list")).runs[0]).toMatchObject({ changedNodes: changed, unknownNodes: [] });
    expect(await fleet.apply(spec)).toMatchObject({ exitCode: 0 });
  });

  it("stops the agent though its coordinator has vanished with a connection open", async () => {
    await fleet.kkctl("status");
    await host.partition();
    const stopped = await host.exec("timeout 60 systemctl stop kk-agent", { check: false });
    await host.heal();
    await host.exec("systemctl start kk-agent");
    expect(stopped.exitCode).toBe(0);
  });
});

describeLab("an agent that is paused until its run has ended", () => {
  it("does not then start the task that was sent to it", async () => {
    const fleet = await startHostFleet(2);
    onTestFinished(() => fleet.lab.destroy());
    const [canary, paused] = fleet.hosts;
    const before = [
      { name: "wait", run: "touch /run/began; until test -e /run/go; do sleep 0.1; done", select: { nodes: ["n1"] } },
    ];
    const { child } = await fleet.startApply({
      files: conf("late"),
      hooks: { before },
      rollout: { waitForAgent: "1s" },
    });
    await eventually(async () => expect(await canary.exists("/run/began")).toBe(true));
    await paused.exec(`kill -STOP ${AGENT}`);
    await canary.exec("touch /run/go");
    expect(await child).toMatchObject({ exitCode: 1, stdout: expect.stringContaining("result unknown on n2") });

    await paused.exec(`kill -CONT ${AGENT}`);
    await eventually(async () =>
      expect((await fleet.json("runs", "show")).run).toMatchObject({ unknownNodes: [], changedNodes: 1 }),
    );
    expect([await paused.exists("/etc/site.conf"), await fleet.states()]).toEqual([false, ["ok", "ok"]]);
  });
});
