import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { CRI } from "../../shared/containerd/names.ts";
import { createLab, describeLab, eventually, labPlan, runKkctl } from "../support/index.ts";

const SYSCTL = "net.ipv4.tcp_keepalive_time";

describeLab("a pool of hosts", () => {
  it("gives its settings to its nodes alone, shows their drift, and takes them from a node that leaves", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const hosts = await Promise.all(["plain", "big"].map((name) => lab.up(name, { variant: "containerd" })));
    const big = hosts[1];
    const pool = {
      name: "big",
      select: { labels: { size: "big" } },
      sysctls: { [SYSCTL]: 333 },
      kernelModules: ["br_netfilter"],
      containerd: { config: { plugins: { [CRI]: { max_container_log_line_size: 4321 } } } },
    };
    const base = await labPlan(lab, { spec: { containerd: {}, sysctls: { [SYSCTL]: 222 }, pools: [pool] } });
    const overlay = join(await lab.tempDir("overlay"), "big.yaml");
    await writeFile(overlay, "spec:\n  nodes:\n    - {name: big, labels: {size: big}}\n");
    const kkctl = (...args) => runKkctl(args, { lab });
    // containerd logs the settings that it starts with.
    const stateOf = async (host) => ({
      sysctl: await host.output(`sysctl -n ${SYSCTL}`),
      lineSize: (await host.output("journalctl -u containerd -o cat"))
        .match(/(?<=maxContainerLogLineSize\W+)\d+/gi)
        .at(-1),
      loadsModule: (await host.output("cat /etc/modules-load.d/* || true")).includes("br_netfilter"),
    });
    const own = { sysctl: "222", lineSize: "16384", loadsModule: false };

    expect(await kkctl("apply", `${base.path},${overlay}`)).toMatchObject({ exitCode: 0 });
    expect(await Promise.all(hosts.map(stateOf))).toEqual([
      own,
      { sysctl: "333", lineSize: "4321", loadsModule: true },
    ]);

    await big.exec(`sysctl -w ${SYSCTL}=222`);
    await eventually(async () => {
      const { nodes } = JSON.parse((await kkctl("status", "-o", "json")).stdout);
      expect(nodes.filter(({ states }) => states.includes("drifted")).map(({ name }) => name)).toEqual(["big"]);
    });
    expect(await kkctl("diff", `${base.path},${overlay}`)).toMatchObject({
      exitCode: 3,
      stdout: expect.stringContaining("333"),
    });
    await big.exec(`sysctl -w ${SYSCTL}=333`);

    expect(await kkctl("apply", base.path)).toMatchObject({
      exitCode: 0,
      stderr: expect.stringContaining("the pool big matches no node"),
    });
    expect(await Promise.all(hosts.map(stateOf))).toEqual([own, own]);
  });
});
