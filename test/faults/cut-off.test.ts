import { expect, onTestFinished, test } from "vitest";
import { startReplicas } from "../coordinator/replicas.ts";
import { createLab, describeLab, labPlan, runKkctl } from "../support/index.ts";

describeLab("a change that cuts a node off", () => {
  test("is undone by its agent, and reaches no other node", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const [site, canary, other] = await Promise.all([
      startReplicas({ version: "2.9", lab, more: { waitForAgent: "15s" } }),
      lab.up("n1"),
      lab.up("n2"),
    ]);
    onTestFinished(site.stop);
    const apply = async (spec) => runKkctl(["apply", (await labPlan(lab, { spec })).path], { lab, home: site.home });
    expect(await apply({})).toMatchObject({ exitCode: 0 });

    const path = "/etc/systemd/system/cut.service";
    const route = (verb) => `ip route ${verb} blackhole ${lab.address}/32`;
    const unit = [
      "[Service]",
      "Type=oneshot",
      "RemainAfterExit=yes",
      `ExecStart=${route("add")}`,
      `ExecStop=${route("del")}`,
    ];
    const content = [...unit, "[Install]", "WantedBy=multi-user.target", ""].join("\n");
    const { exitCode, stdout, stderr } = await apply({ files: [{ path, content }], services: ["cut"] });
    expect([exitCode, stdout, stderr]).toEqual([
      1,
      expect.stringContaining("rolled back"),
      expect.stringContaining("the agent undid it"),
    ]);
    expect([await canary.exists(path), await other.exists(path)]).toEqual([false, false]);
    expect(await canary.output("ip route")).not.toContain("blackhole");
  });
});
