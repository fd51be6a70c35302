import { copyFile, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { helmArtifact } from "../../compile/addons/helm.ts";
import { run } from "../lab/shell.ts";
import { addonsComeAndGo, greeting, killedHelmIsRecovered, web, webChart } from "../lifecycle/addons.ts";
import { createLab, describeLab, downloadsFolder, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";

// The tests share one cluster and run in order.
describeLab("a cluster whose add-on Helm 3 installed", () => {
  let lab, cluster, registry, chart, folder;

  const helmOnNode = () => cluster.plan.hosts[0].output("/opt/kkctl/helm/helm version --short");
  const pods = () => cluster.kubectl(["-n", "old", "get", "pods", "-o", "jsonpath={.items[*].metadata.uid}"]);
  const withAddon = (text, fields = {}) => ({ spec: { addons: [{ ...web(chart, text, "old"), ...fields }] } });

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    folder = await lab.tempDir("downloads");
    await run(["cp", "--archive", "--link", `${await downloadsFolder()}/.`, folder]);
    registry = await startRegistry(lab, { kubernetes: [VERSIONS.kubernetes] });
    const hosts = [await lab.up("one", { variant: "containerd" })];
    cluster = new LabCluster(lab, { hosts, kubernetes: true, registry, spec: { downloads: { folder } } });
    chart = await webChart(cluster, registry, "1.0.0");
    await cluster.apply(withAddon("by 3"));
  });
  afterAll(() => lab?.destroy());

  it("is left alone once the downloads have the default Helm, which then upgrades it with no restart", async () => {
    expect(await helmOnNode()).toMatch(/^v3\./);
    const before = await pods();
    // The lab's Helm 4 stands in for the default, which is a later patch release.
    const own = join(folder, `get.helm.sh/helm-${VERSIONS.helm}-linux-amd64.tar.gz`);
    const { key, checksumKey } = helmArtifact({}, "linux-amd64");
    await copyFile(own, join(folder, key));
    await writeFile(join(folder, checksumKey), (await readFile(`${own}.sha256sum`, "utf8")).split(" ")[0]);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0, stderr: expect.not.stringContaining("Helm") });
    await cluster.apply();
    expect(await helmOnNode()).toMatch(/^v3\./);

    await cluster.apply(withAddon("by 3", { secretValues: { "auth.password": "another" } }));
    expect(await helmOnNode()).toMatch(/^v4\./);
    expect(atob(await cluster.kubectl(["-n", "old", "get", "secret/web", "-o=jsonpath={.data.password}"]))).toBe(
      "another",
    );
    expect(await pods()).toBe(before);
  });

  it("fails an upgrade whose pod is never ready, and then goes on over a change by hand", async () => {
    const failed = await cluster.attempt("apply", withAddon("", { timeout: "15s" }));
    expect(failed).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/Deployment\/web has 0 of 1 pods/) });
    await cluster.kubectl(["-n", "old", "set", "env", "deploy/web", "GREETING=by hand"]);
    await cluster.apply(withAddon("by 4"));
    expect(await greeting(cluster, "old")).toContain("by 4");
    await cluster.apply({ spec: { addons: [] } }, "--purge");
    expect(await cluster.kubectl(["get", "deployments,crds", "-A", "-o", "name"])).not.toMatch(/web|example/);
  });

  it("installs, upgrades and removes a chart and manifests", () => addonsComeAndGo(cluster, registry));

  it("recovers a release whose Helm was killed", () => killedHelmIsRecovered(cluster, registry));
});
