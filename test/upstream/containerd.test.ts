import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, eventually, LabCluster, webPod, webService } from "../support/index.ts";
import { releaseFields, servingVersion } from "../support/runtimes.ts";
import { describeUpstream, privateRegistry, upstreamDownloads } from "./folder.ts";
import { CONTAINERD_ARCHIVE } from "./location.ts";

const WAIT = { timeout: 120_000, interval: 1000 };
const RUNC = "github.com/opencontainers/runc/releases/download/v1.4.3/runc.amd64";

// The tests share one cluster and run in order.
describeUpstream("containerd's default release", { files: [CONTAINERD_ARCHIVE, RUNC] }, () => {
  let lab, cluster, cp, old, fresh;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await privateRegistry(lab);
    [cp, old, fresh] = await Promise.all(["cp", "old", "fresh"].map((name) => lab.up(name)));
    const spec = { downloads: { folder: await upstreamDownloads(lab) }, containerd: await releaseFields("1.7") };
    const nodes = { cp: { roles: ["control-plane", "worker"] } };
    cluster = new LabCluster(lab, { hosts: [cp, old], kubernetes: true, registry, nodes, spec });
  });

  afterAll(() => lab?.destroy());

  const podsTalk = (client) =>
    eventually(async () => {
      const url = "http://server.default.svc.cluster.local:8080";
      expect(await cluster.kubectl(["exec", client, "--", "wget", "-qO-", "-T3", url])).toBe("server");
    }, WAIT);
  const serverProcess = () => old.output("pgrep --oldest --exact httpd");

  it("takes over from 1.7 under running pods, which keep their processes", async () => {
    await cluster.apply();
    await eventually(() => cluster.create(webPod("client", "cp"), webPod("server", "old"), webService("server")));
    await podsTalk("client");
    const before = await serverProcess();

    await cluster.apply({ spec: { containerd: { version: "v2.3.4", runcVersion: undefined } } });
    expect(await Promise.all([cp, old].map(servingVersion))).toEqual(["v2.3.4", "v2.3.4"]);
    expect(await serverProcess()).toBe(before);
    await podsTalk("client");
  });

  it("can end the pods that the old release started", async () => {
    await cluster.kubectl(["delete", "pod", "server", "--timeout=25s"]);
    await eventually(async () => expect((await old.exec("pgrep httpd", { check: false })).stdout).toBe(""), WAIT);
    await cluster.create(webPod("server", "old"));
    await podsTalk("client");
  });

  it("is what a new host gets when the plan names no release", async () => {
    await cluster.apply({ hosts: [cp, old, fresh], spec: { containerd: { version: undefined } } });
    expect(await servingVersion(fresh)).toBe("v2.3.4");
    expect(await fresh.output("runc --version")).toContain("1.4.3");
    await cluster.create(webPod("newcomer", "fresh"));
    await podsTalk("newcomer");
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });
});
