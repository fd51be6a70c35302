import { afterAll, beforeAll, expect, it } from "vitest";
import { downloadsWithRegistry, kkctlJson, REGISTRY_VERSION } from "../support/bundles.ts";
import { createLab, describeLab, eventually, labPlan, runKkctl, spawnKkctl } from "../support/index.ts";

// The tests share one host and run in order.
describeLab("an apply that must first set up the plan's own registry", () => {
  let lab, host, folder;
  const plan = async (content, path = "/etc/motd") => {
    const spec = {
      downloads: { folder },
      ownRegistry: { version: REGISTRY_VERSION },
      registries: { "hub.example.test:5443": { username: "site", password: content } },
      images: { registry: "hub.example.test:5443" },
      files: [{ path, content }],
    };
    return (await labPlan(lab, { nodes: { n1: { roles: ["registry"] } }, spec })).path;
  };
  const history = async () =>
    (await kkctlJson(["runs", "list"], { lab })).runs.map((run) => `${run.operation} ${run.state}`);
  /** Holds the registry's restart until the returned function is called. */
  async function holdRestart() {
    const dropIn =
      "[Service]\nExecStartPre=+/bin/sh -c 'touch /run/held; while test -e /run/held; do sleep 0.1; done'\n";
    await host.writeFile("/run/systemd/system/kkctl-registry.service.d/hold.conf", dropIn);
    await host.exec("systemctl daemon-reload");
    return () => host.exec("rm -r /run/systemd/system/kkctl-registry.service.d /run/held; systemctl daemon-reload");
  }

  beforeAll(async () => {
    lab = await createLab();
    [host, folder] = await Promise.all([lab.up("n1", { variant: "containerd" }), downloadsWithRegistry()]);
  });
  afterAll(() => lab?.destroy());

  it("sets up nothing for a plan that is refused as it stands", async () => {
    await kkctlJson(["apply", await plan("first-password"), "--remove-node", "n1"], { lab, status: 2 });
    expect(await host.exists("/opt/kkctl-registry")).toBe(false);
  });

  it("is two runs, of which kkctl reports the second, and gives the node the registry's CA", async () => {
    const { run } = await kkctlJson(["apply", await plan("first-password")], { lab });
    expect(run).toMatchObject({ operation: "apply", state: "succeeded", revision: 1 });
    expect((await history()).slice(0, 2)).toEqual(["apply succeeded", "registry succeeded"]);
    expect(await host.readFile("/etc/containerd/certs.d/hub.example.test:5443/ca.crt")).toBe(
      await host.readFile("/etc/kkctl-registry/ca.crt"),
    );
    await kkctlJson(["diff", await plan("first-password")], { lab });
  });

  it("keeps the registry's login when the plan that would change it is refused", async () => {
    const logins = () => host.output("cat /etc/kkctl-registry/htpasswd");
    const before = await logins();
    const { exitCode, stderr } = await runKkctl(["apply", await plan("other-password", "/etc/systemd")], { lab });
    expect([exitCode, await logins()]).toEqual([1, before]);
    expect(stderr).toContain("/etc/systemd");
  });

  it("goes on to the apply when kkctl and the coordinator have been stopped in between", async () => {
    const letGo = await holdRestart();
    const { child } = await spawnKkctl(["apply", await plan("second-password")], { lab });
    await eventually(() => host.exists("/run/held"));
    child.kill("SIGKILL");
    await child;
    await runKkctl(["coordinator", "stop"], { lab });
    await letGo();
    await eventually(async () => expect((await history())[0]).toBe("apply succeeded"), { timeout: 60_000 });
    expect(await host.readFile("/etc/motd")).toBe("second-password");
  });

  it("does not go on after a cancel", async () => {
    const letGo = await holdRestart();
    const applying = kkctlJson(["apply", await plan("third-password")], { lab, status: 1 });
    await eventually(() => host.exists("/run/held"));
    await kkctlJson(["runs", "cancel"], { lab });
    await letGo();
    expect((await applying).run).toMatchObject({ operation: "registry", state: "cancelled", followedBy: null });
    expect(await host.readFile("/etc/motd")).toBe("second-password");
  });

  it("takes the registry back to the login that the nodes hold when the earlier plan is applied", async () => {
    const answer = () =>
      host.output(`curl -s -o /dev/null -w '%{http_code}' --cacert /etc/kkctl-registry/ca.crt \
        -u site:second-password https://hub.example.test:5443/v2/`);
    expect(await answer()).toBe("401");
    await kkctlJson(["apply", await plan("second-password")], { lab });
    expect(await answer()).toBe("200");
  });
});
