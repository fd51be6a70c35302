import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { dockerVersion } from "../lab/cache/rootfs.ts";
import { SHARED_DISK } from "../lab/plan.ts";
import { kkctlJson } from "../support/bundles.ts";
import { LabCluster } from "../support/cluster.ts";
import { createLab, eventually, labPlan, startRegistry, tempDir, VERSIONS } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { harborDownloads, INSTALLER_PARTS } from "./harbor-installer.ts";

const HUB = "hub.example.test:8080";

describeUpstream("a cluster whose only node also runs Harbor", INSTALLER_PARTS, () => {
  let lab, host, cluster, bundle;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    host = await lab.up("one");
    const registry = await startRegistry(lab, { kubernetes: [VERSIONS.kubernetes] });
    const spec = {
      downloads: await harborDownloads(lab),
      docker: { version: await dockerVersion() },
      ownRegistry: { type: "harbor" },
      registries: { [HUB]: { plainHTTP: true, username: "admin", password: "a secret" } },
      images: { registry: HUB },
      bundle: { nodeRepositories: true },
      kubernetes: { kubelet: { config: SHARED_DISK } },
    };
    const options = { kubernetes: true, nodes: { one: { roles: ["control-plane", "worker", "registry"] } }, spec };
    bundle = join(await lab.tempDir(), "site.tar");
    const { path } = await labPlan(lab, { ...options, registry });
    await kkctlJson(["bundle", "export", path, "--images-only", "--out", bundle], { lab, home: tempDir() });
    await registry.stop();
    cluster = new LabCluster(lab, { ...options, hosts: [host] });
  });
  afterAll(() => lab?.destroy());

  it("gets Docker for Harbor and containerd for its pods, which run Harbor's images", async () => {
    await cluster.apply({}, "--bundle", bundle);
    expect(await cluster.readiness()).toEqual({ one: "True" });
    const images = await cluster.kubectl(["get", "pods", "-A", "-o", "jsonpath={.items[*].spec.containers[*].image}"]);
    expect(images.split(" ").filter((image) => !image.startsWith(`${HUB}/`))).toEqual([]);
    expect(await host.output("iptables -S FORWARD")).toContain("-P FORWARD ACCEPT");
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("has Harbor again after a power cut, and a reset then stops all but keeps its data", async () => {
    await host.powerOff();
    await host.powerOn();
    const ping = `systemctl is-active kkctl-harbor && curl -fsS http://${HUB}/api/v2.0/ping`;
    await eventually(() => host.exec(ping), { timeout: 300_000, interval: 2000 });
    await kkctlJson(["reset", "--confirm", "lab"], { lab });
    expect(await host.output("pgrep -l 'dockerd|harbor_core|postgres' || true")).toBe("");
    expect(await host.exists("/var/lib/kkctl-registry/registry/docker/registry/v2/repositories/kubernetes")).toBe(true);
  });
});
