import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test } from "vitest";
import { planFromDocument } from "../../compile/load.ts";
import { planArtifacts } from "../../compile/preview/fresh-host.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { tarOf } from "../../shared/blobs/tar.ts";
import { put } from "../../test/lab/shell.ts";
import { loopback, serveFolder, tempDir } from "../../test/support/index.ts";
import { fetchChart } from "../charts/fetch.ts";
import { mirroredUrl } from "./kubekey-mirror.ts";
import { createDownloadSource } from "./source.ts";

const Q = "https://kubernetes-release.pek3b.qingstor.com";
const nodes = [{ name: "n1", address: "192.0.2.1", roles: ["control-plane", "worker", "etcd"] }];
const kubernetes = { version: "v1.28.8", etcd: { systemd: true }, network: { plugin: "calico" } };
const planWith = (downloads) => planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes, downloads } });
const { signal } = new AbortController();

test("a cluster's binaries come from v3's mirrors, in the releases that KubeKey put there", () => {
  const plan = planWith({ kubekeyMirror: "v3" });
  const urls = planArtifacts(plan, "arm64").map(
    (wanted) => mirroredUrl(plan.spec, (wanted.fallback ?? wanted).key)?.href,
  );
  expect(urls.sort()).toEqual([
    "https://containernetworking.pek3b.qingstor.com/plugins/releases/download/v1.2.0/cni-plugins-linux-arm64-v1.2.0.tgz",
    "https://kubernetes-helm.pek3b.qingstor.com/linux-arm64/v3.18.5/helm-v3.18.5-linux-arm64.tar.gz",
    `${Q}/containerd/containerd/releases/download/v1.7.13/containerd-1.7.13-linux-arm64.tar.gz`,
    `${Q}/cri-tools/releases/download/v1.29.0/crictl-v1.29.0-linux-arm64.tar.gz`,
    `${Q}/etcd/release/download/v3.5.24/etcd-v3.5.24-linux-arm64.tar.gz`,
    `${Q}/opencontainers/runc/releases/download/v1.1.12/runc.arm64`,
    ...["kubeadm", "kubectl", "kubelet"].map((name) => `${Q}/release/v1.28.8/bin/linux/arm64/${name}`),
  ]);
});

test.each([
  [
    "v3",
    "github.com/k3s-io/k3s/releases/download/v1.28.8+k3s1/k3s-arm64",
    `${Q}/k3s/releases/download/v1.28.8+k3s1/linux/arm64/k3s`,
  ],
  ["v3", "github.com/goharbor/harbor/releases/download/v2.10.2/h.tgz", `${Q}/harbor/releases/download/v2.10.2/h.tgz`],
  [
    "v3",
    "github.com/Mirantis/cri-dockerd/releases/download/v0.3.10/c.tgz",
    `${Q}/cri-dockerd/releases/download/v0.3.10/c.tgz`,
  ],
  [
    "v4",
    "download.docker.com/linux/static/stable/x86_64/d.tgz",
    "https://mirrors.aliyun.com/docker-ce/linux/static/stable/x86_64/d.tgz",
  ],
  [
    "v4",
    "docs.tigera.io/calico/charts/tigera-operator-v3.31.3.tgz",
    "https://kubekey.pek3b.qingstor.com/github.com/projectcalico/calico/releases/download/v3.31.3/tigera-operator-v3.31.3.tgz",
  ],
  ["v4", "nodejs.org/dist/v24.0.0/node.tar.gz", undefined],
])("%s has %s where KubeKey asks for it", (kubekeyMirror, key, url) => {
  expect(mirroredUrl(planWith({ kubekeyMirror }).spec, key)?.href).toBe(url);
});

test("a mirror needs no checksum file, and can give neither an error page, a later change nor an unpinned file", async () => {
  const key = "get.helm.sh/helm-v3.18.5-linux-amd64.tar.gz";
  const [artifact, folder, good] = [{ key, checksumKey: `${key}.sha256sum` }, tempDir(), gzipSync("helm")];
  const server = await serveFolder(loopback(), folder);
  onTestFinished(server.close);
  const downloads = { kubekeyMirror: "v4", baseURL: server.url };
  const [plan, store] = [planWith(downloads), new BlobStore(tempDir())];
  const source = createDownloadSource(store, { route: () => ({}), transfer: () => ({ attempts: 1 }) });

  await put(join(folder, key), "<html>Sign in to the proxy</html>");
  await expect(source.resolve(artifact, plan, signal)).rejects.toThrow("is not a gzip archive");
  await put(join(folder, key), good);
  const blob = await source.resolve(artifact, plan, signal);
  await put(join(folder, key), gzipSync("another"));
  expect(await source.resolve(artifact, plan, signal)).toEqual(blob);
  expect(await readFile(await source.fetch(artifact, blob, plan, signal))).toEqual(good);
  expect(server.requests).toEqual([`GET /${key}`, `GET /${key}`]);

  const pinned = planWith({ ...downloads, digests: { [key]: digestOf("what was checked") } });
  await expect(source.resolve(artifact, pinned, signal)).rejects.toMatchObject({ code: "digest-mismatch" });
  const strict = planWith({ ...downloads, pinnedOnly: true });
  await expect(source.fetch(artifact, blob, strict, signal)).rejects.toMatchObject({ code: "download-unpinned" });
});

test("a network plugin's chart comes from v4's mirror, with no index", async () => {
  const folder = tempDir();
  const chart = gzipSync(
    await buffer(tarOf([{ path: "tigera-operator/Chart.yaml", size: 2, open: () => [Buffer.from("{}")] }])),
  );
  await put(
    join(folder, "github.com/projectcalico/calico/releases/download/v3.31.3/tigera-operator-v3.31.3.tgz"),
    chart,
  );
  const server = await serveFolder(loopback(), folder);
  onTestFinished(server.close);
  const plan = planWith({ kubekeyMirror: "v4", baseURL: server.url });
  const [addon] = plan.network.planned(plan.spec);
  const context = { plan, store: new BlobStore(tempDir()), proxy: { noProxy: [] }, signal };
  expect(await fetchChart(addon, addon.chart, context)).toEqual({ digest: digestOf(chart) });
});
