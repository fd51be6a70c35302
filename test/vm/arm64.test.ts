import { expect, it, onTestFinished } from "vitest";
import { arm64NodePath } from "../lab/cache/virtual.ts";
import { createLab, describeLab, labPlan, runKkctl } from "../support/index.ts";

describeLab("an arm64 host", () => {
  it("refuses a runtime of another processor, and then takes a hosts-only plan", async () => {
    const lab = await createLab({ cluster: true });
    onTestFinished(() => lab.destroy());
    const host = await lab.up("arm", { virtual: { arch: "arm64" } });
    const unit = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    const spec = {
      packages: ["lab-hello"],
      files: [{ path: "/etc/systemd/system/site.service", content: unit }],
      services: ["site"],
      kernelModules: ["br_netfilter"],
      sysctls: { "vm.max_map_count": 262144 },
    };
    const kkctl = async (verb, arm64) =>
      runKkctl([verb, (await labPlan(lab, { spec: { ...spec, agent: { runtime: { arm64 } } } })).path], { lab });

    const mistaken = await kkctl("apply", process.execPath);
    expect(mistaken.stderr).toMatch(/agent\.runtime/);
    expect(mistaken.exitCode).not.toBe(0);
    expect(await host.exists("/etc/systemd/system/kk-agent.service")).toBe(false);

    const { exitCode, stderr } = await kkctl("apply", await arm64NodePath());
    expect(exitCode, stderr).toBe(0);
    const state = `echo $(uname -m; cat /usr/share/lab-hello/version; systemctl is-active site
      sysctl -n vm.max_map_count; lsmod | grep -o ^br_netfilter)`;
    expect(await host.output(state)).toBe("aarch64 1.0 active 262144 br_netfilter");
    expect(await kkctl("diff", await arm64NodePath())).toMatchObject({ exitCode: 0 });
  });
});
