import { afterAll, beforeAll, expect, it } from "vitest";
import { startHostFleet } from "../support/host-fleet.ts";
import { describeLab, eventually } from "../support/index.ts";
import { actAsFirmware, bootIdOf } from "../support/reboots.ts";
import { debVersion, publishDeb, withUpdate } from "../support/updates.ts";

const SPEC = {
  packages: [{ name: "pinned", version: "1.0" }],
  files: [
    {
      path: "/etc/systemd/system/app.service",
      content: "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n",
    },
  ],
  services: [{ name: "app", enabled: false, running: true }],
  hooks: {
    before: [{ name: "leave", run: "echo leave >>/var/hooks" }],
    after: [{ name: "return", run: "echo return >>/var/hooks" }],
  },
  checks: [{ name: "sound", run: "test ! -e /var/sick" }],
  rollout: { healthTimeout: "1s" },
};

// The tests share two hosts and run in order.
describeLab("patching and rebooting hosts", () => {
  let fleet, firmware, n1, n2;

  const onAll = (work) => Promise.all(fleet.hosts.map(work));
  const versions = (name) => onAll((host) => debVersion(host, name));
  const upkeep = async () => (await fleet.json("status")).nodes;

  beforeAll(async () => {
    fleet = await startHostFleet(2);
    [n1, n2] = fleet.hosts;
    firmware = actAsFirmware(fleet.hosts);
    await onAll(async (host) => {
      await host.exec("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*");
      await withUpdate(host, "pinned");
    });
    expect(await fleet.apply(SPEC)).toMatchObject({ exitCode: 0 });
  });

  afterAll(async () => {
    await firmware?.stop();
    await fleet?.lab.destroy();
  });

  it("does not take the lack of a security suite for the lack of security updates", async () => {
    const { exitCode, stderr } = await fleet.kkctl("patch", "--security");
    expect([exitCode, stderr]).toEqual([1, expect.stringContaining("says which updates are for security")]);
    expect(await upkeep()).toMatchObject([{ securityUpdates: null, rebootReasons: [] }, { securityUpdates: null }]);
  });

  it("shows what it would do, and installs security updates alone", async () => {
    await onAll(async (host) => {
      await withUpdate(host, "fixed", { suite: "stable-security", postinst: "touch /run/reboot-required" });
      await withUpdate(host, "containerd", { suite: "stable-security" });
      await withUpdate(host, "plain", { control: "Depends: newcomer\n" });
      await publishDeb(host, "newcomer", "1.0");
      // A point release has overtaken this fix, so the version to install is not the security suite's.
      await withUpdate(host, "overtaken", { suite: "stable-security" });
      await publishDeb(host, "overtaken", "3.0");
      await withUpdate(host, "held");
      await withUpdate(host, "needs-runtime", { control: "Depends: containerd (>= 2.0)\n" });
      await withUpdate(host, "brings-runtime", { control: "Depends: runc\n" });
      await publishDeb(host, "runc", "1.0");
      await host.exec(["dpkg", "--install", await publishDeb(host, "pinned-down", "2.0")]);
      await publishDeb(host, "pinned-down", "1.0");
      await host.writeFile("/etc/apt/preferences", "Package: pinned-down\nPin: version 1.0\nPin-Priority: 1001\n");
      await host.exec("apt-mark hold held; apt-mark auto fixed");
    });
    const preview = await fleet.kkctl("patch", "--security", "--dry-run");
    expect(preview).toMatchObject({
      exitCode: 3,
      stdout: "Patch n1, then n2.\n\nn1, n2:\n  fixed 1.0 to 2.0\n  overtaken 1.0 to 3.0",
    });
    expect((await upkeep())[0].securityUpdates.packages.sort()).toEqual(["containerd", "fixed", "overtaken"]);
    expect(await versions("fixed")).toEqual(["1.0", "1.0"]);

    const { exitCode, stdout, stderr } = await fleet.kkctl("patch", "--security");
    expect(exitCode, stderr).toBe(0);
    expect(stdout).toContain("n1, n2:\n  fixed 1.0 to 2.0\n  overtaken 1.0 to 3.0\n");
    expect(stdout).toContain("A reboot is needed on n1, n2.");
    expect(stderr).toContain("security updates are still pending for containerd");
    expect([await versions("fixed"), await versions("plain")].flat()).toEqual(["2.0", "2.0", "1.0", "1.0"]);
    expect(await n1.output("apt-mark showauto fixed")).toBe("fixed");
    expect((await fleet.kkctl("status")).stdout).toMatch(/n1 +ok .* 1 security update, reboot needed/);
  });

  it("changes no node while a repository of one does not answer", async () => {
    await n2.writeFile("/etc/apt/sources.list.d/gone.list", "deb [trusted=yes] http://127.0.0.1:9/ gone main\n");
    await n2.writeFile("/etc/apt/apt.conf.d/retries", 'Acquire::Retries "0";\n');
    const { problems } = await fleet.json("patch");
    expect(problems).toContainEqual(expect.objectContaining({ code: "package-unavailable", nodes: ["n2"] }));
    expect(await versions("plain")).toEqual(["1.0", "1.0"]);
    await n2.exec("rm /etc/apt/sources.list.d/gone.list");
  });

  it("leaves the runtime, holds and the plan's versions, and what would need them to move", async () => {
    const { run, nodes } = await fleet.json("patch");
    expect(run).toMatchObject({ operation: "patch", state: "succeeded", changedNodes: 2, revision: null });
    expect(nodes[0].packages).toEqual([
      { name: "newcomer", from: null, to: "1.0" },
      { name: "plain", from: "1.0", to: "2.0" },
    ]);
    for (const name of ["containerd", "held", "pinned", "needs-runtime", "brings-runtime"])
      expect(await versions(name), name).toEqual(["1.0", "1.0"]);
    expect(await versions("pinned-down")).toEqual(["2.0", "2.0"]);
    expect(await n1.output("apt-mark showhold")).toBe("held");
    expect(await fleet.kkctl("patch", "--dry-run")).toMatchObject({ exitCode: 0, stdout: "Nothing to do." });
    expect(await fleet.diff(SPEC)).toMatchObject({ exitCode: 0 });
  });

  it("keeps an update that breaks the canary there, also when it is tried again", async () => {
    await onAll((host) => withUpdate(host, "harmful", { postinst: "test -e /var/cure || touch /var/sick" }));
    for (const _ of ["first", "again"]) {
      const { run } = await fleet.json("patch");
      expect(run).toMatchObject({ state: "failed", failedNodes: ["n1"], behind: ["n1", "n2"] });
      expect(await versions("harmful")).toEqual(["2.0", "1.0"]);
    }
    const { stdout } = await fleet.kkctl("status");
    expect(stdout).toContain("it has not finished a patch");
    expect(stdout).not.toContain("rollout");

    await fleet.everywhere("touch /var/cure; rm -f /var/sick");
    expect(await fleet.kkctl("patch")).toMatchObject({ exitCode: 0 });
    expect([await versions("harmful"), await fleet.states()].flat()).toEqual(["2.0", "2.0", "ok", "ok"]);
  });

  it("patches no other node beside one that has not finished a revision, unless they are named", async () => {
    await n1.exec("touch /var/sick");
    const halting = {
      ...SPEC,
      files: [...SPEC.files, { path: "/etc/motd", content: "new" }],
      rollout: { ...SPEC.rollout, onFailure: "halt" },
    };
    expect(await fleet.apply(halting)).toMatchObject({ exitCode: 1 });
    expect(await fleet.json("patch")).toMatchObject({ problems: [{ code: "change-refused", nodes: ["n1"] }] });
    expect(await fleet.kkctl("patch", "n2")).toMatchObject({ exitCode: 0 });
    await n1.exec("rm /var/sick");
    expect(await fleet.apply(SPEC)).toMatchObject({ exitCode: 0 });
  });

  it("finishes a package whose script failed, and begins there although an apply came between", async () => {
    const postinst = "test -e /var/licence || { echo no licence >&2; exit 1; }";
    await onAll((host) => withUpdate(host, "fussy", { postinst }));
    for (const nodes of [["n2"], []]) {
      const { exitCode, stdout, stderr } = await fleet.kkctl("patch", ...nodes);
      expect([exitCode, stderr]).toEqual([1, expect.stringContaining("no licence")]);
      expect(stdout).not.toContain("fussy");
      expect(await fleet.apply(SPEC)).toMatchObject({ exitCode: 0 });
      expect([await versions("fussy"), await fleet.states()].flat()).toEqual(["1.0", "2.0", "ok", "unfinished"]);
    }
    await fleet.everywhere("touch /var/licence");
    expect(await fleet.kkctl("patch")).toMatchObject({ exitCode: 0 });
    expect([await n2.output("dpkg --audit"), ...(await fleet.states())]).toEqual(["", "ok", "ok"]);
  });

  it("stops at a node that does not come back, and does not reboot it twice", async () => {
    const before = await onAll(bootIdOf);
    firmware.stuck.add("n1");
    const { run, problems } = await fleet.json("reboot", "--if-needed", "--timeout", "5s");
    expect(run).toMatchObject({ state: "failed", behind: ["n1", "n2"] });
    expect(problems[0]).toMatchObject({
      nodes: ["n1"],
      message: expect.stringContaining("did not come back within 5s"),
    });
    expect(await fleet.kkctl("reboot", "--if-needed", "--skip-unreachable")).toMatchObject({ exitCode: 1 });
    expect(await bootIdOf(n2)).toBe(before[1]);

    firmware.stuck.clear();
    await eventually(async () => expect(await fleet.states()).toEqual(["unhealthy,drifted,unfinished", "ok"]));
    const again = await fleet.json("reboot", "--if-needed");
    expect(again).toMatchObject({ run: { state: "succeeded" }, needReboot: [] });
    expect(firmware.log).toEqual(["n1 down", "n1 up", "n2 down", "n2 up"]);
    expect(await fleet.everywhere("tail -n 1 /var/hooks")).toEqual(["return", "return"]);
    expect(await fleet.states()).toEqual(["ok", "ok"]);
  });

  it("sees that a new kernel needs a reboot", async () => {
    await n2.writeFile("/boot/vmlinuz-9.9.9", "");
    expect((await upkeep()).map(({ rebootReasons }) => rebootReasons)).toEqual([
      [],
      ["a kernel was installed after the boot"],
    ]);
    expect((await fleet.kkctl("patch", "--reboot")).stdout).toContain("Rebooted: n2");
    expect((await upkeep())[1].rebootReasons).toEqual([]);
  });
});
