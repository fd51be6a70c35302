import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { run } from "../lab/shell.ts";
import { downloadsWithRegistry, kkctlJson, REGISTRY_VERSION } from "../support/bundles.ts";
import { webTemplates, writeChart } from "../support/charts.ts";
import {
  BUSYBOX_IMAGE,
  createLab,
  describeLab,
  helmPath,
  LabCluster,
  labPlan,
  serveFolder,
  startRegistry,
  tempDir,
  VERSIONS,
} from "../support/index.ts";
import { signedAptRepository } from "../support/package-sources.ts";

const HUB = "hub.example.test:8080";
const ownRegistry = {
  ownRegistry: { version: REGISTRY_VERSION },
  registries: { [HUB]: { plainHTTP: true, username: "robot$ci", password: 'pa"ss\\word' } },
  images: { registry: HUB },
};

describeLab("a cluster from a bundle, with every source stopped", () => {
  let lab, bundle, inside, addons;

  /** With no containerd, and no package repository either. */
  const bareHost = async (name, options) => {
    const host = await lab.up(name, options);
    await host.exec("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*");
    return host;
  };

  beforeAll(async () => {
    const [repository, files] = [await signedAptRepository(), await downloadsWithRegistry()];
    const charts = tempDir("charts");
    const chart = await writeChart(tempDir("chart"), "1.0.0", webTemplates(BUSYBOX_IMAGE));
    await run([await helmPath(), "package", chart, "--destination", charts]);
    await writeFile(join(charts, "index.yaml"), "entries: {web: [{version: 1.0.0, urls: [web-1.0.0.tgz]}]}");

    lab = await createLab({ cluster: true });
    const [registry, ...servers] = await Promise.all([
      startRegistry(lab, { kubernetes: [VERSIONS.kubernetes] }),
      ...[repository, files, charts].map((folder) => serveFolder(lab, folder)),
      bareHost("one").then(() => undefined),
    ]);
    const [packages, downloads, chartServer] = servers;
    const values = { greeting: "from the bundle", auth: { password: "p" } };
    addons = [{ name: "web", chart: { repository: chartServer.url, name: "web", version: "1.0.0" }, values }];
    const repositories = [{ url: packages.url, keyring: join(repository, "key.asc") }];
    inside = {
      offline: true,
      downloads: undefined,
      bundle: { distributions: [{ os: "debian", version: "13", repositories }] },
    };

    const spec = { ...inside, ...ownRegistry, addons, downloads: { folder: undefined, baseURL: downloads.url } };
    const nodes = { one: { roles: ["control-plane", "worker", "registry"] } };
    bundle = join(await lab.tempDir(), "site.tar");
    const { path } = await labPlan(lab, { kubernetes: true, registry, nodes, spec });
    await kkctlJson(["bundle", "export", path, "--out", bundle], { lab, home: tempDir() });
    await Promise.all([registry.stop(), packages.close(), downloads.close(), chartServer.close()]);
  });
  afterAll(() => lab?.destroy());

  test("with no registry, the node is Ready and a chart's pod runs", async () => {
    const cluster = new LabCluster(lab, {
      name: "direct",
      kubernetes: true,
      hosts: [...lab.hosts],
      spec: { ...inside, addons },
    });
    // Like one that the first release made, the bundle lacks the default Helm.
    expect((await cluster.apply({}, "--bundle", bundle)).stderr).toContain(`Helm ${VERSIONS.oldHelm} is used`);
    expect(await cluster.readiness()).toEqual({ one: "True" });
    expect(await cluster.kubectl(["exec", "deploy/web", "--", "cat", "/tmp/index.html"])).toBe("from the bundle");
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  test("with a plain-HTTP registry on one of the nodes, both are Ready and run its images", async () => {
    for (const host of [...lab.hosts]) await lab.remove(host);
    const hosts = await Promise.all([bareHost("cp1", { octet: 21 }), bareHost("hub", { octet: 22 })]);
    const nodes = { hub: { roles: ["worker", "registry"] } };
    const cluster = new LabCluster(lab, { kubernetes: true, hosts, nodes, spec: { ...inside, ...ownRegistry } });
    await cluster.apply({}, "--bundle", bundle);
    expect(await cluster.readiness()).toEqual({ cp1: "True", hub: "True" });
    expect(await hosts[0].readFile("/etc/hosts")).toContain(`${hosts[1].address} hub.example.test\n`);
    const images = await cluster.kubectl(["get", "pods", "-A", "-o", "jsonpath={.items[*].spec.containers[*].image}"]);
    expect(images.split(" ").filter((image) => !image.startsWith(`${HUB}/`))).toEqual([]);
  });
});
