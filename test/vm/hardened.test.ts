import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, labPlan, runKkctl } from "../support/index.ts";

describeLab("a host with a clock and a kernel of its own", () => {
  let lab;
  let host;
  const kkctl = async (...args) => JSON.parse((await runKkctl([...args, "-o", "json"], { lab })).stdout);
  const apply = async (spec) => kkctl("apply", (await labPlan(lab, { spec })).path);

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    host = await lab.up("v1", { virtual: true, variant: "containerd" });
  });
  afterAll(() => lab?.destroy());

  it("is warned of AppArmor without its parser", async () => {
    await host.exec("mv /usr/sbin/apparmor_parser /root");
    const spec = { containerd: {} };
    expect(await apply(spec)).toMatchObject({ ok: true, problems: [{ code: "apparmor-parser-missing" }] });
    await host.exec("mv /root/apparmor_parser /usr/sbin");
    expect(await apply(spec)).toMatchObject({ ok: true, problems: [] });
  });

  it("keeps its agent while its clock is two days behind, which status and apply both name", async () => {
    const identity = () => host.readFile("/var/lib/kkctl/identity/credentials.json");
    const before = await identity();
    await host.exec("date --set='2 days ago'");
    await runKkctl(["coordinator", "stop"], { lab });
    expect((await kkctl("status")).nodes).toMatchObject([{ health: [{ code: "clock-skew" }] }]);
    expect(await apply({ containerd: {} })).toMatchObject({ ok: false, problems: [{ code: "clock-skew" }] });
    await host.exec("date --set='2 days'");
    expect(await apply({ containerd: {} })).toMatchObject({ ok: true });
    expect(await identity()).toBe(before);
  });
});
