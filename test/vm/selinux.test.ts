import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, labPlan, runKkctl, startRegistry, VERSIONS } from "../support/index.ts";

const CONFIG = "/etc/selinux/config";
const ENFORCE = `
  setfiles -F /etc/selinux/default/contexts/files/file_contexts /
  sed -i 's/^SELINUX=.*/SELINUX=enforcing/' ${CONFIG}`;

// Debian's policy stands in for the Red Hat family's. The tests share one host and run in order.
describeLab("a host on which SELinux enforces", () => {
  let lab, host, config;
  const apply = async (options) => runKkctl(["apply", (await labPlan(lab, options)).path], { lab });
  const permissive = { spec: { selinux: "permissive" } };

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    host = await lab.up("v1", {
      virtual: { kernelArguments: ["security=selinux"] },
      packages: ["selinux-policy-default"],
    });
    await host.exec(ENFORCE);
    await host.reboot();
    config = await host.readFile(CONFIG);
    expect(await host.output("getenforce")).toBe("Enforcing");
  });
  afterAll(() => lab?.destroy());

  it("names the boolean that Node.js needs, which Red Hat's policy grants by default", async () => {
    const { stderr } = await apply({});
    expect(stderr).toMatch(/host-unsupported.*SELinux denies it execmem/s);
    await host.exec(/`(setsebool[^`]+)` under Debian's/.exec(stderr)[1]);
  });

  it("takes a hosts-only plan as it is, and its files get the policy's labels", async () => {
    const files = [
      { path: "/etc/hosts", block: true, content: "192.0.2.1 peer\n" },
      { path: "/etc/systemd/system/site.service", content: "[Service]\nExecStart=/bin/sleep infinity\n" },
      { path: "/var/www/site/index.html", content: "hello\n" },
    ];
    const { exitCode, stderr } = await apply({ spec: { files, services: ["site"], sysctls: { "vm.swappiness": 7 } } });
    expect(exitCode, stderr).toBe(0);
    const written = "/etc/hosts /etc/systemd/system/site.service /etc/sysctl.d /var/www";
    expect(await host.output(`restorecon -nvR ${written}; getenforce; systemctl is-active site`)).toBe(
      "Enforcing\nactive",
    );
  });

  it("is kept out of a cluster, with the line that lets it in", async () => {
    const registry = await startRegistry(lab, { kubernetes: [VERSIONS.kubernetes] });
    const { exitCode, stderr } = await apply({ kubernetes: true, registry });
    expect(stderr).toMatch(/error \[selinux-enforcing\].*`selinux: permissive`/s);
    expect([exitCode, await host.exists("/usr/local/bin/kubelet")]).toEqual([1, false]);
  });

  it("enforces again if the change fails", async () => {
    const checks = [{ name: "rejects", run: "test $(getenforce) = Enforcing" }];
    const failed = await apply({ spec: { ...permissive.spec, checks, rollout: { healthTimeout: "1s" } } });
    expect(failed.stderr).toContain("run rolled-back");
    expect(await host.output("getenforce")).toBe("Enforcing");
    expect(await host.readFile(CONFIG)).toBe(config);
  });

  it("is permissive through a reboot, and enforces when the line leaves the plan", async () => {
    expect(await apply(permissive)).toMatchObject({ exitCode: 0 });
    expect(await host.output("getenforce")).toBe("Permissive");
    await host.exec(`echo '# later' >>${CONFIG}`);
    await host.reboot();
    expect(await host.output("getenforce")).toBe("Permissive");

    expect(await apply({})).toMatchObject({ exitCode: 0 });
    expect(await host.output("getenforce")).toBe("Enforcing");
    expect(await host.readFile(CONFIG)).toBe(`${config}# later\n`);
  });
});
