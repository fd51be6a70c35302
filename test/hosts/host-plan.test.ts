import { expect, it, onTestFinished } from "vitest";
import { createLab, describeLab, eventually, labPlan, runKkctl } from "../support/index.ts";

describeLab("a hosts-only plan", () => {
  it("is applied with apt and dnf, lasts a power cycle, and leaves the nodes when it leaves the plan", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const [debian, rocky] = await Promise.all([lab.up("debian"), lab.up("rocky", { variant: "dnf" })]);
    await rocky.exec("rm /etc/os-release; echo ID=rocky >/etc/os-release; echo 127.0.1.1 rocky >>/etc/hosts");
    const kkctl = async (verb, spec) => runKkctl([verb, (await labPlan(lab, { spec })).path], { lab });
    const unit = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    const spec = {
      packages: ["lab-hello", { name: "lab-versioned", version: "1.0", select: { os: "rocky" } }],
      files: [{ path: "/etc/systemd/system/site.service", content: unit, restart: ["site"] }],
      services: ["site"],
      kernelModules: ["br_netfilter"],
      sysctls: { "net.ipv4.tcp_keepalive_time": 222 },
    };
    const state = () => debian.output("echo $(sysctl -n net.ipv4.tcp_keepalive_time) $(systemctl is-active site)");
    const before = await state();

    expect(await kkctl("apply", spec)).toMatchObject({ exitCode: 0 });
    expect(await rocky.output("rpm --query lab-hello lab-versioned")).toMatch(/hello-1\.0.*\n.*versioned-1\.0/);
    expect(await debian.output("ls /usr/share | grep ^lab-")).toBe("lab-hello");

    await debian.powerOff();
    await debian.powerOn();
    expect(await state()).toBe("222 active");
    await eventually(async () => expect(await kkctl("diff", spec)).toMatchObject({ exitCode: 0 }));

    expect(await kkctl("apply", {})).toMatchObject({ exitCode: 0 });
    expect(await state()).toBe(before);
    expect(await debian.output("find /etc -name '*kkctl*' -o -name site.service")).toBe("");
    expect(await debian.exists("/usr/share/lab-hello")).toBe(true);
  });

  it("mends a file that it had no change for, if writing another has altered it", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const host = await lab.up("n1");
    async function apply(content) {
      const files = [
        { path: "/etc/a", content },
        { path: "/etc/b", content: "old\n" },
      ];
      return runKkctl(["apply", (await labPlan(lab, { spec: { files } })).path], { lab });
    }
    expect(await apply("old\n")).toMatchObject({ exitCode: 0 });
    await host.exec("mount --bind /etc/b /etc/a");

    expect(await apply("new\n")).toMatchObject({ exitCode: 0 });
    expect(await host.output("cat /etc/a /etc/b")).toBe("new\nold");
  });
});
