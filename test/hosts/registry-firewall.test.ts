import { afterAll, beforeAll, expect, it } from "vitest";
import { downloadsWithRegistry, kkctlJson, REGISTRY_VERSION } from "../support/bundles.ts";
import { createLab, describeLab, labPlan } from "../support/index.ts";

// The tests share one host and run in order.
describeLab("the plan's own registry behind a firewall that kkctl opens", () => {
  let lab, host, folder, asFound;
  const plan = async () => {
    const spec = {
      firewall: "open",
      downloads: { folder },
      ownRegistry: { version: REGISTRY_VERSION },
      registries: { "hub.example.test:5443": { username: "site", password: "a-password", plainHTTP: true } },
      images: { registry: "hub.example.test:5443" },
    };
    return (await labPlan(lab, { nodes: { n1: { roles: ["registry"] } }, spec })).path;
  };

  beforeAll(async () => {
    lab = await createLab();
    [host, folder] = await Promise.all([
      lab.up("n1", { variant: "containerd", packages: ["ufw"] }),
      downloadsWithRegistry(),
    ]);
    await host.exec("ufw logging off && ufw allow 22/tcp && ufw allow 7441/tcp && ufw --force enable");
    asFound = await host.output("ufw show added");
  });
  afterAll(() => lab?.destroy());

  it("can be reached once its own run has ended, before images are pushed or pulled", async () => {
    await kkctlJson(["apply", await plan()], { lab });
    const { stdout } = await lab.exec(["curl", "-sm3", `http://${host.address}:5443/v2/`]);
    expect(stdout).toContain("UNAUTHORIZED");
    const { runs } = await kkctlJson(["runs", "list"], { lab });
    const { id } = runs.find(({ operation }) => operation === "registry");
    expect(JSON.stringify(await kkctlJson(["runs", "show", id], { lab }))).toContain("rules of the firewall");
    await kkctlJson(["diff", await plan()], { lab });
  });

  it("is closed again by a reset", async () => {
    await kkctlJson(["reset", "--confirm", "lab"], { lab });
    expect(await host.output("ufw show added")).toBe(asFound);
  });
});
