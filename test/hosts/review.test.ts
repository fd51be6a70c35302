import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startStanding } from "../coordinator/standing.ts";
import { downloadsWithRegistry, REGISTRY_VERSION } from "../support/bundles.ts";
import { createLab, describeLab, labPlan, runKkctl, tempDir } from "../support/index.ts";

// The commands are those of docs/guides/review.md. The tests share one host and run in order.
describeLab("review in CI", () => {
  const [file, credentials] = ["review.json", "planner.json"].map((name) => join(tempDir("review"), name));
  const [job, env] = [tempDir("job"), { HUB_PASSWORD: "hub-password" }];
  let lab, host, standing, site;

  const asAdmin = (...args) => runKkctl(args, { lab, env });
  const asPlanner = (...args) => runKkctl(args, { lab, home: job });
  const plan = async (spec = {}) =>
    (await labPlan(lab, { name: "prod", nodes: { n1: { roles: ["registry"] } }, spec: { ...site, ...spec } })).path;
  const ran = () => host.output("ls /run | grep '^ran-' || true");

  beforeAll(async () => {
    lab = await createLab();
    let folder;
    [host, folder, standing] = await Promise.all([
      lab.up("n1", { variant: "containerd" }),
      downloadsWithRegistry(),
      startStanding({ entry: lab.entry }),
    ]);
    site = {
      downloads: { folder },
      ownRegistry: { version: REGISTRY_VERSION },
      registries: { "hub.example.test:5443": { username: "site", password: { env: "HUB_PASSWORD" } } },
      images: { registry: "hub.example.test:5443" },
    };
    await runKkctl(["context", "add", "prod", "-"], { lab, input: standing.admin });
    await asAdmin("credentials", "issue", "pr", "--role", "planner", "--plan", "prod", "--out", credentials);
    await asPlanner("context", "add", "prod", credentials);
  });
  afterAll(async () => {
    await standing?.stop();
    await lab?.destroy();
  });

  it("installs no agent for a plan that is not the approved one", async () => {
    expect(await asPlanner("diff", await plan(), "--out", file)).toMatchObject({ exitCode: 3 });
    const { stderr } = await asAdmin("apply", await plan({ drift: "repair" }), "--approved", file);
    expect(stderr).toMatch(/not-approved.*spec\.drift/);
    expect(await host.exists("/opt/kkctl")).toBe(false);
  });

  it("holds the registry's own run to the diff, and lets the nodes have the CA that it makes", async () => {
    const path = await plan({ files: [{ path: "/etc/site.conf", content: "planned\n" }] });
    await asAdmin("agent", "install", path);
    expect(await asAdmin("diff", path, "--out", file)).toMatchObject({ exitCode: 3 });
    await host.writeFile("/etc/site.conf", "by hand\n");
    expect((await asAdmin("apply", path, "--approved", file)).stderr).toContain("not-approved");
    expect(await host.exists("/opt/kkctl-registry")).toBe(false);
    await host.exec("rm /etc/site.conf");
    expect(await asAdmin("apply", path, "--approved", file)).toMatchObject({ exitCode: 0 });
    expect(await host.exists("/etc/containerd/certs.d/hub.example.test:5443/ca.crt")).toBe(true);
    expect(await asPlanner("diff", path)).toMatchObject({
      exitCode: 0,
      stdout: expect.stringContaining("Not checked"),
    });
  });

  it("runs no check, guard or hook of a planner's, until an admin applies its diff", async () => {
    const unchanged = { files: [{ path: "/etc/site.conf", content: "planned\n" }] };
    const checks = [{ name: "check", run: "touch /run/ran-check" }];
    const hooks = { before: [{ name: "hook", run: "touch /run/ran-hook", unless: "touch /run/ran-guard; false" }] };
    expect(await asPlanner("diff", await plan({ ...unchanged, checks, hooks }))).toMatchObject({ exitCode: 0 });
    const path = await plan({ checks, hooks, sysctls: { "net.ipv4.ip_default_ttl": "65" }, services: ["ssh"] });
    expect(await asPlanner("diff", path, "--out", file)).toMatchObject({ exitCode: 3 });
    expect((await asPlanner("apply", path, "--approved", file)).stderr).toContain("not-allowed");
    expect(await ran()).toBe("");

    expect(await asAdmin("apply", path, "--approved", file)).toMatchObject({ exitCode: 0 });
    expect((await ran()).split("\n")).toEqual(["ran-check", "ran-guard", "ran-hook"]);
  });

  it("refuses a planner's diff once a setting that it changes has been set by hand", async () => {
    const path = await plan({ sysctls: { "net.ipv4.ip_default_ttl": "66" }, services: ["ssh"] });
    expect(await asPlanner("diff", path, "--out", file)).toMatchObject({ exitCode: 3 });
    await host.exec("echo 99 >/proc/sys/net/ipv4/ip_default_ttl");
    expect((await asAdmin("apply", path, "--approved", file)).stderr).toMatch(/not-approved.*now 99/);
    expect(await host.output("cat /proc/sys/net/ipv4/ip_default_ttl")).toBe("99");
  });

  it("shows a planner the script that a node has yet to run, and runs none that the approved diff lacks", async () => {
    const withScript = (run) => plan({ scripts: [{ name: "setup", run }], rollout: { onFailure: "halt" } });
    expect(await asAdmin("apply", await withScript("false"))).toMatchObject({ exitCode: 1 });
    const path = await withScript("echo ran >>/run/setup");
    expect((await asPlanner("diff", path, "--out", file)).stdout).toContain('run the script "setup"');
    expect(await host.exists("/run/setup")).toBe(false);
    expect(await asAdmin("apply", path, "--approved", file)).toMatchObject({ exitCode: 0 });

    expect(await asPlanner("diff", path, "--out", file)).toMatchObject({ exitCode: 0 });
    await host.exec("rm /var/lib/kkctl/scripts-done/setup");
    expect((await asAdmin("apply", path, "--approved", file)).stderr).toMatch(/not-approved.*the script "setup"/);
    expect(await host.output("cat /run/setup")).toBe("ran");
  });
});
