import { afterAll, beforeAll, beforeEach, expect, it } from "vitest";
import { startHostFleet } from "../support/host-fleet.ts";
import { describeLab } from "../support/index.ts";

const HALT = { onFailure: "halt", healthTimeout: "1s" };
const conf = (content, unit = "app") => [{ path: "/etc/app.conf", content, restart: [unit] }];

/** A service of the host's own. It notes what it has loaded, and some words in that end it. */
const APP = `[Service]
ExecStart=/bin/sh -c 'cat /etc/app.conf >/run/loaded; echo start >>/run/order; \\
  grep -q crash /run/loaded && exit 1; grep -q quit /run/loaded && exit 0; exec sleep infinity'
`;

describeLab("the restarts that a plan's files ask for", () => {
  let fleet, n1;
  beforeAll(async () => {
    fleet = await startHostFleet(2);
    [n1] = fleet.hosts;
    for (const host of fleet.hosts) await host.writeFile("/etc/systemd/system/app.service", APP);
  });
  beforeEach(async () => {
    await fleet.everywhere("systemctl unmask app");
    await fleet.clear();
    await fleet.everywhere("echo theirs >/etc/app.conf; systemctl reset-failed; systemctl restart app; sleep 0.1");
  });
  afterAll(() => fleet?.lab.destroy());
  const running = () => fleet.everywhere("systemctl is-active -q app && cat /run/loaded || echo down");

  it.each(["crash", "quit"])("stop on the canary at every retry, if they make the service %s", async (word) => {
    for (let attempt = 0; attempt < 2; attempt++) {
      expect(await fleet.apply({ files: conf(word), rollout: HALT })).toMatchObject({
        exitCode: 1,
        stderr: expect.stringContaining("app.service is not running"),
      });
      expect(await running()).toEqual(["down", "theirs"]);
    }
    expect(await fleet.apply({ files: conf("mended") })).toMatchObject({ exitCode: 0 });
    expect(await running()).toEqual(["mended", "mended"]);
  });

  it("give way, by their remedy, to an operator who no longer wants the service", async () => {
    const spec = { files: conf("quit"), rollout: HALT };
    const { stderr } = await fleet.apply(spec);
    await fleet.everywhere(
      `mv /etc/systemd/system/app.service /lib/systemd/system; ${/`(systemctl mask .*?)`/.exec(stderr)[1]}`,
    );
    expect(await fleet.apply(spec)).toMatchObject({ exitCode: 0 });
  });

  it.each([[[]], [["app"]]])("leave the service running after a revert, with services: %j", async (services) => {
    const { stdout } = await fleet.apply({ files: conf("quit"), services, rollout: { healthTimeout: "1s" } });
    expect([stdout, await running()]).toEqual([expect.stringContaining("rolled back"), ["theirs", "theirs"]]);
  });

  it("come between the hooks", async () => {
    const hook = (name) => [{ name, run: `echo ${name} >>/run/order` }];
    await n1.exec(": >/run/order");
    await fleet.apply({ files: conf("v1"), hooks: { before: hook("leave"), after: hook("return") } });
    expect(await n1.output("xargs </run/order")).toBe("leave start return");
  });

  it("stay owed for a file that has left the plan", async () => {
    await fleet.apply({ files: conf("v1") });
    await n1.exec("mkdir -p /run/systemd/system/app.service.d");
    await n1.writeFile("/run/systemd/system/app.service.d/shut.conf", "[Unit]\nRefuseManualStop=yes\n");
    await n1.exec("systemctl daemon-reload");
    expect(await fleet.apply({ rollout: HALT })).toMatchObject({ exitCode: 1 });
    expect([await n1.output("cat /etc/app.conf"), await running()]).toEqual(["theirs", ["v1", "v1"]]);

    await n1.exec("rm -r /run/systemd/system/app.service.d; systemctl daemon-reload");
    expect((await fleet.diff()).stdout).toContain("restart app.service for file:/etc/app.conf");
    await fleet.clear();
    expect([await running(), (await fleet.diff()).exitCode]).toEqual([["theirs", "theirs"], 0]);
  });

  it("stay owed through the revert of a later run", async () => {
    const broken = { services: ["no-such-unit"] };
    expect(await fleet.apply({ files: conf("v2"), ...broken, rollout: HALT })).toMatchObject({ exitCode: 1 });
    expect((await fleet.apply({ files: conf("v3"), ...broken })).stdout).toContain("rolled back");
    expect(await fleet.apply({ files: conf("v2") })).toMatchObject({ exitCode: 0 });
    expect(await running()).toEqual(["v2", "v2"]);
  });

  it("run a one-shot service again", async () => {
    const content =
      "[Service]\nType=oneshot\nExecStart=cp /etc/app.conf /run/once\n[Install]\nWantedBy=multi-user.target\n";
    const unit = { path: "/etc/systemd/system/once.service", content };
    for (const version of ["v1", "v2"]) {
      expect(await fleet.apply({ files: [unit, ...conf(version, "once")], services: ["once"] })).toMatchObject({
        exitCode: 0,
      });
      expect(await fleet.everywhere("cat /run/once")).toEqual([version, version]);
    }
  });

  it("warn of a unit that the node does not have", async () => {
    expect(await fleet.apply({ files: conf("v1", "ngnix") })).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining("the node has no unit ngnix.service"),
    });
  });
});
