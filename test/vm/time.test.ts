import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, eventually, labPlan, runKkctl } from "../support/index.ts";
import { serveTime } from "../support/time.ts";

// The tests share the host and run in order.
describeLab("a plan with a time server, on a host with a clock of its own", () => {
  let lab, host, path;
  const secondsOut = async () => Math.abs(Number(await host.output("date +%s")) - Date.now() / 1000);
  const apply = () => runKkctl(["apply", path], { lab });

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const outside = await lab.up("outside");
    [host] = await Promise.all([lab.up("v1", { virtual: true }), serveTime(outside)]);
    ({ path } = await labPlan(lab, { hosts: [host], spec: { time: { servers: [outside.address] } } }));
  });
  afterAll(() => lab?.destroy());

  it("installs an agent although the clock is two days behind", async () => {
    await host.exec("date --set='2 days ago'");
    expect(await apply()).toMatchObject({ exitCode: 0, stderr: expect.stringContaining("setting the clock") });
    expect(await secondsOut()).toBeLessThan(10);
  });

  it("steps a clock that chrony would take hours to slew", async () => {
    // With this line, chrony would step the clock by itself as it starts.
    await host.exec("sed -i /^makestep/d /etc/chrony/chrony.conf; systemctl stop chrony; date --set='5 minutes'");
    expect(await apply()).toMatchObject({ exitCode: 0, stderr: expect.stringMatching(/set back by (29|30)\d s/) });
    expect(await secondsOut()).toBeLessThan(10);
  });

  it("gets its agent back after the clock has fallen too far behind for TLS", async () => {
    await host.exec("systemctl stop chrony; date --set='2 days ago'");
    await runKkctl(["coordinator", "stop"], { lab });
    expect(await apply()).toMatchObject({ exitCode: 0 });
    expect(await secondsOut()).toBeLessThan(10);
  });

  it("is as planned after a reboot", async () => {
    await host.reboot();
    await eventually(async () => expect(await runKkctl(["diff", path], { lab })).toMatchObject({ exitCode: 0 }), {
      timeout: 120_000,
    });
  });
});
