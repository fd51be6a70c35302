import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { imageBuilder, kkctlJson } from "../support/bundles.ts";
import { webTemplates, writeChart } from "../support/charts.ts";
import { startFaultyProxy } from "../support/faulty-proxy.ts";
import {
  downloadsFolder,
  helmPath,
  loopback,
  runtimeVersions,
  serveFolder,
  startRegistry,
  tempDir,
  VERSIONS,
} from "../support/index.ts";

const { kubernetes: version } = VERSIONS;
const dir = tempDir();
const COMPONENTS = ["apiserver", "controller-manager", "scheduler", "proxy"].map((name) => `kube-${name}:${version}`);
const OWN = [...COMPONENTS, "pause:3.10.1", "etcd:3.6.5-0", "coredns/coredns:v1.12.1"];
const NO_ADDONS = { dns: { nodelocaldns: { enabled: false } }, storage_class: { local: { enabled: false } } };
let registry, site, proxy;

const helm = async (...args) => execa(await helmPath(), args, { cwd: dir, env: { HOME: dir } });

beforeAll(async () => {
  [registry, site] = await Promise.all([startRegistry(loopback()), serveFolder(loopback(), join(dir, "site"))]);
  proxy = await startFaultyProxy({ hosts: { "charts.test": site.port } });
  const image = await imageBuilder()({ arches: ["amd64"], bytes: 100 });
  for (const name of [...OWN, "team/app:1", "team/web:1"]) await registry.addImage(name, image);
  await writeChart(join(dir, "web"), "1.0.0", {
    "templates/web.yaml": webTemplates("team/web:1")["templates/web.yaml"],
  });
  await helm("package", "web", "--destination=site");
  await helm("repo", "index", "site");
});
afterAll(() => Promise.all([registry.stop(), site.close(), proxy.close()]));

/** Exports a KubeKey document. The overlay and the proxy keep every request on loopback. */
async function exported(document, overlay, flags, env = proxy.env) {
  const sources = { mirrors: { "*": [`http://${registry.host}`] }, downloads: { folder: await downloadsFolder() } };
  const documents = [document, { kind: "Plan", spec: { ...sources, ...overlay } }];
  const file = join(dir, "kubekey.yaml");
  await writeFile(file, documents.map((one) => JSON.stringify(one)).join("\n---\n"));
  const args = ["bundle", "export", file, "--out", join(dir, "site.tar"), ...flags];
  return (await kkctlJson(args, { home: join(dir, "home"), env: { ...env, DOCKER_CONFIG: dir } })).bundle.images.map(
    ({ source }) => source,
  );
}

const own = OWN.map((name) => `registry.k8s.io/${name}`);
const withoutEtcd = own.filter((name) => !name.includes("etcd"));

test("a Manifest with no hosts is exported", async () => {
  const images = [`docker.io/kubesphere/kube-proxy:${version}`, "docker.io/team/app:1"];
  const spec = { arches: ["amd64"], kubernetesDistributions: [{ type: "kubernetes", version }], images };
  const manifest = { apiVersion: "kubekey.kubesphere.io/v1alpha2", kind: "Manifest", spec };
  expect((await exported(manifest, {}, ["--images-only"])).sort()).toEqual([...own, "docker.io/team/app:1"].sort());
});

test("a Config with no hosts is exported, with an add-on's chart, its image and Helm", async () => {
  const spec = {
    kubernetes: { kube_version: version },
    cni: { type: "other", cni_plugins_version: (await runtimeVersions()).cniPlugins },
    etcd: { etcd_version: VERSIONS.etcd },
    ...NO_ADDONS,
  };
  const config = { apiVersion: "kubekey.kubesphere.io/v1", kind: "Config", spec };
  const addons = [{ name: "web", chart: { repository: "http://charts.test", name: "web", version: "1.0.0" } }];
  const overlay = { addons, offline: true, containerd: { source: "existing" } };
  expect((await exported(config, overlay, [])).sort()).toEqual([...withoutEtcd, "docker.io/team/web:1"].sort());
  const { stdout } = await execa("tar", ["-tf", join(dir, "site.tar")]);
  for (const part of [
    /^downloads\/.*web.*1\.0\.0/m,
    /^downloads\/get\.helm\.sh\//m,
    /\/kubelet$/m,
    /\/etcd-v.*\.tar\.gz$/m,
  ]) {
    expect(stdout).toMatch(part);
  }
});

test("a chart is fetched through the plan's proxy, where this machine has none", async () => {
  const spec = { kubernetesDistributions: [{ version }] };
  const manifest = { apiVersion: "kubekey.kubesphere.io/v1alpha2", kind: "Manifest", spec };
  const overlay = {
    addons: [{ name: "web", chart: { repository: "http://charts.test" } }],
    proxy: { http: proxy.url },
  };
  expect(await exported(manifest, overlay, ["--images-only"], {})).toContain("docker.io/team/web:1");
});

test("with the zone cn, images are fetched from KubeKey's registry, and none is pushed there", async () => {
  const hub = await startRegistry(loopback());
  onTestFinished(() => hub.stop());
  const image = await imageBuilder()({ arches: ["amd64"], bytes: 100 });
  for (const name of OWN) await hub.addImage(name.includes("/") ? name : `kubernetes/${name}`, image);
  const spec = { zone: "cn", kubernetes: { kube_version: version }, cni: { type: "other" }, ...NO_ADDONS };
  const config = { apiVersion: "kubekey.kubesphere.io/v1", kind: "Config", spec };
  const mirrors = { "hub.kubesphere.com.cn": [`http://${hub.host}`] };
  expect((await exported(config, { mirrors }, ["--images-only"])).sort()).toEqual(withoutEtcd.toSorted());
  for (const flags of [[], ["--plan", join(dir, "kubekey.yaml")]]) {
    const options = { home: join(dir, "home"), env: proxy.env, status: 2 };
    const { problems } = await kkctlJson(["bundle", "push", join(dir, "site.tar"), ...flags], options);
    expect(problems).toMatchObject([{ code: "usage", remedy: expect.stringContaining("--to") }]);
  }
});

test("a chart in a registry is fetched with Docker's login", async () => {
  const login = { username: "robot", password: "registry-password" };
  const charts = await startRegistry(loopback(), { login });
  onTestFinished(() => charts.stop());
  const auth = Buffer.from(`${login.username}:${login.password}`).toString("base64");
  await writeFile(join(dir, "config.json"), JSON.stringify({ auths: { [charts.host]: { auth } } }));
  const repository = `oci://${charts.host}/charts`;
  await helm("push", "site/web-1.0.0.tgz", repository, "--plain-http", "--registry-config=config.json");
  const spec = { kubernetesDistributions: [{ version }] };
  const overlay = {
    addons: [{ name: "web", chart: { repository, name: "web", version: "1.0.0" } }],
    registries: { [charts.host]: { plainHTTP: true } },
  };
  const manifest = { apiVersion: "kubekey.kubesphere.io/v1alpha2", kind: "Manifest", spec };
  expect(await exported(manifest, overlay, ["--images-only"])).toContain("docker.io/team/web:1");
});
