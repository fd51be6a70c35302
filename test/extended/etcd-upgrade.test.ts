import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { newestEtcdImage } from "../lab/cache/images.ts";
import { createLab, describeLab, downloadsFolder, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";
import { zipOf } from "../support/zip.ts";

const [OLD, NEW] = [VERSIONS.previousKubernetes, VERSIONS.kubernetes];
const withTag = (imageTag) => ({ spec: { kubernetes: { etcd: { imageTag } } } });

// The tests share one cluster and run in order. Debian has no etcd 3.6, so they stop short of it.
describeLab("a stacked etcd on its way to 3.6", () => {
  let lab, cluster, host, downloads, newestTag;

  const running = async () => {
    const pki = "/etc/kubernetes/pki/etcd";
    const tls = ["--cacert", `${pki}/ca.crt`, "--cert", `${pki}/peer.crt`, "--key", `${pki}/peer.key`];
    return JSON.parse(await host.output(["curl", "-sS", ...tls, "https://127.0.0.1:2379/version"])).etcdserver;
  };

  beforeAll(async () => {
    const newest = await newestEtcdImage();
    newestTag = newest.source.split(":")[1];
    downloads = await downloadsFolder([OLD, NEW]);
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD, NEW] });
    await registry.addImage(`etcd:${newestTag}`, newest);
    host = await lab.up("cp1", { variant: "containerd" });
    cluster = new LabCluster(lab, {
      hosts: [host],
      kubernetes: OLD,
      registry,
      spec: { downloads: { folder: downloads } },
    });
    await cluster.apply();
  });

  afterAll(() => lab?.destroy());

  it("is restored from a zipped snapshot by the program of a release archive", async () => {
    const folder = await lab.tempDir("snapshots");
    const [plain, zipped] = [join(folder, "etcd.db"), join(folder, "etcd.zip")];
    expect(await cluster.kkctl("etcd", "backup", "--out", plain)).toMatchObject({ exitCode: 0 });
    await writeFile(zipped, zipOf(await readFile(plain)));
    await cluster.kubectl(["create", "configmap", "after"]);
    const restore = (archive) =>
      cluster.kkctl("etcd", "restore", zipped, "--confirm", "lab", "--etcd-archive", archive);
    const configMaps = () => cluster.kubectl(["get", "configmaps", "-o=name"]);

    const wrong = await restore(join(downloads, `get.helm.sh/helm-${VERSIONS.helm}-linux-amd64.tar.gz`));
    expect(wrong).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("the archive has no file") });
    expect(await configMaps()).toContain("after");

    const release = `github.com/etcd-io/etcd/releases/download/${VERSIONS.etcd}/etcd-${VERSIONS.etcd}-linux-amd64.tar.gz`;
    expect(await restore(join(downloads, release))).toMatchObject({ exitCode: 0 });
    expect(await configMaps()).not.toContain("after");
    expect(await host.output("ls /usr/local/lib")).not.toContain("etcd");
  });

  it("is held back until it has taken the patch that the remedy asks for", async () => {
    const upgrade = () => cluster.attempt("diff", { kubernetes: NEW, ...withTag(undefined) });
    expect(await upgrade()).toMatchObject({
      exitCode: 2,
      stderr: expect.stringMatching(/from v3\.5\.16 to v3\.6\.5.*v3\.5\.26 or later.*etcd\.imageTag/s),
    });
    await cluster.apply(withTag(newestTag));
    expect(`${await running()}-0`).toBe(newestTag);
    const { stdout, stderr } = await upgrade();
    expect(stderr).not.toContain("etcd cannot go");
    expect(stdout).toContain("etcd:3.6.5-0");
  });
});
