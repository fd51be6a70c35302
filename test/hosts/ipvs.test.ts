import { existsSync } from "node:fs";
import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, labPlan, runKkctl, startRegistry, VERSIONS } from "../support/index.ts";

// What needs IPVS in the kernel is in test/vm/ipvs.test.ts.
describeLab("kube-proxy's IPVS mode, without IPVS", () => {
  let lab;
  beforeAll(async () => {
    lab = await createLab();
  });
  afterAll(() => lab?.destroy());

  // A lab host can load no module, but it has those that the machine has loaded.
  it.skipIf(existsSync("/proc/net/ip_vs"))("is refused before anything changes", async () => {
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const host = await lab.up("n1");
    const spec = { kubernetes: { kubeProxy: { config: { mode: "ipvs" } } } };
    const plan = await labPlan(lab, { hosts: [host], kubernetes: true, registry, spec });
    const { exitCode, stdout } = await runKkctl(["apply", plan.path, "-o", "json"], { lab });
    const errors = JSON.parse(stdout).problems.filter(({ severity }) => severity === "error");
    expect({ exitCode, errors }).toMatchObject({ exitCode: 1, errors: [{ code: "ipvs-missing", nodes: ["n1"] }] });
    expect(await host.output("ls /etc/modules-load.d; command -v conntrack || true")).not.toMatch(/kkctl|conntrack/);
  });
});
