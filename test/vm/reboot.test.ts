import { expect, it, onTestFinished } from "vitest";
import { createLab, describeLab, eventually, labPlan, runKkctl } from "../support/index.ts";
import { bootIdOf } from "../support/reboots.ts";
import { debVersion, withUpdate } from "../support/updates.ts";

describeLab("a host with a kernel of its own", () => {
  it("is patched and rebooted, and has its plan afterwards", async () => {
    const lab = await createLab({ cluster: true });
    onTestFinished(() => lab.destroy());
    const host = await lab.up("v1", { virtual: true });
    const kkctl = (...args) => runKkctl(args, { lab, timeout: 20 * 60_000 });
    const plan = await labPlan(lab, { spec: { kernelModules: ["sctp"], sysctls: { "vm.swappiness": 7 } } });
    expect(await kkctl("apply", plan.path)).toMatchObject({ exitCode: 0 });
    await host.exec("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*");
    await withUpdate(host, "outdated");
    const boot = await bootIdOf(host);

    const { exitCode, stdout, stderr } = await kkctl("patch", "--reboot");
    expect(exitCode, stderr).toBe(0);
    expect(stdout).toMatch(/outdated 1.0 to 2.0\n.*Rebooted: v1$/s);
    expect(await eventually(() => bootIdOf(host), { timeout: 300_000 })).not.toBe(boot);
    expect(await debVersion(host, "outdated")).toBe("2.0");
    expect(await host.output("ls -d /sys/module/sctp; cat /proc/sys/vm/swappiness")).toBe("/sys/module/sctp\n7");
    expect(await kkctl("reboot", "--if-needed", "--dry-run")).toMatchObject({ exitCode: 0, stdout: "Nothing to do." });
  });
});
