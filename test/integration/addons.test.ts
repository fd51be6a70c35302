import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { webTemplates, writeChart } from "../support/charts.ts";
import {
  downloadsFolder,
  helmPath,
  loopback,
  runKkctl,
  serveFolder,
  startRegistry,
  tempDir,
} from "../support/index.ts";

const secretValues = { "auth.password": { env: "NOT_SET_ANYWHERE" } };
const HOOK = `apiVersion: batch/v1
kind: Job
metadata: {name: migrate, annotations: {helm.sh/hook: {{ .Values.when }}}}
spec: {template: {spec: {containers: [{image: {{ .Values.image }}}]}}}
`;
let folder, home, downloads;

const helm = async (...args) => execa(await helmPath(), args, { cwd: folder, env: { HOME: folder } });

/** `kkctl images list`, without Kubernetes' own images. */
async function list(spec) {
  const nodes = [{ name: "a", address: "192.0.2.1", roles: ["control-plane"] }];
  const kubernetes = { version: "v1.34.3", network: { plugin: "bridge" } };
  const plan = { metadata: { name: "p" }, spec: { nodes, kubernetes, downloads: { folder: downloads }, ...spec } };
  await writeFile(join(folder, "plan.yaml"), stringify(plan));
  const { stdout, stderr, exitCode } = await runKkctl(["images", "list", join(folder, "plan.yaml"), "-o", "json"], {
    home,
  });
  if (exitCode !== 0) throw new Error(stdout + stderr);
  return JSON.parse(stdout)
    .filter(({ source }) => !source.startsWith("registry.k8s.io/"))
    .map(({ source, ref }) => (source === ref ? ref : `${source} as ${ref}`));
}

beforeAll(async () => {
  [folder, home, downloads] = [tempDir(), tempDir(), await downloadsFolder()];
  for (const version of ["1.9.0", "1.10.0", "2.0.0-rc.1"]) {
    await writeChart(
      join(folder, "web"),
      version,
      webTemplates("{{ .Values.name | default `a/web` }}:{{ .Chart.Version }}"),
    );
    await helm("package", "web", "--destination=site");
  }
  await helm("repo", "index", "site");
});

test("local charts and manifests are rendered with their values, and their images renamed", async () => {
  await writeFile(join(folder, "values.yaml"), "name: q.test/b/web");
  await writeFile(
    join(folder, "pod.yaml"),
    "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{image: redis:7}]}}",
  );
  const addons = [
    { name: "folder", chart: { path: "web" }, valuesFiles: [{ file: "values.yaml" }], secretValues },
    { name: "archive", chart: { path: "site/web-1.9.0.tgz" }, secretValues, images: ["a/started:1"] },
    { name: "objects", manifests: [{ file: "pod.yaml" }] },
  ];
  expect(await list({ addons, images: { registry: "r.test" } })).toEqual([
    "q.test/b/web:2.0.0-rc.1 as r.test/b/web:2.0.0-rc.1",
    "docker.io/a/started:1 as r.test/a/started:1",
    "docker.io/a/web:1.9.0 as r.test/a/web:1.9.0",
    "docker.io/library/redis:7 as r.test/library/redis:7",
  ]);
});

test("a repository's chart is fetched once, and without a version it is the newest release", async () => {
  await writeFile(
    join(folder, "site/pod.yaml"),
    "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{image: a/b:1}]}}",
  );
  const site = await serveFolder(loopback(), join(folder, "site"));
  onTestFinished(() => site.close());
  const from = (version?) => ({ name: "web", chart: { repository: site.url, version }, secretValues });
  const objects = { name: "objects", manifests: [{ url: `${site.url}/pod.yaml` }] };
  expect(await list({ addons: [from("1.9.0"), objects] })).toEqual(["docker.io/a/web:1.9.0", "docker.io/a/b:1"]);
  await list({ addons: [from("1.9.0")] });
  expect(site.requests).toEqual(["GET /index.yaml", "GET /web-1.9.0.tgz", "GET /pod.yaml"]);
  expect(await list({ addons: [from()] })).toEqual(["docker.io/a/web:1.10.0"]);
  await expect(list({ addons: [from("3.0.0")] })).rejects.toThrow("no chart web 3.0.0; its newest release is 1.10.0");
});

test("a chart comes from an OCI registry with the plan's login", async () => {
  const login = { username: "robot", password: "registry-password" };
  const registry = await startRegistry(loopback(), { login });
  onTestFinished(() => registry.stop());
  const auth = Buffer.from(`${login.username}:${login.password}`).toString("base64");
  await writeFile(join(folder, "auth.json"), JSON.stringify({ auths: { [registry.host]: { auth } } }));
  await writeFile(join(folder, "password"), login.password);
  const repository = `oci://${registry.host}/charts`;
  await helm("push", "site/web-1.10.0.tgz", repository, "--plain-http", "--registry-config=auth.json");
  const addons = [{ name: "web", chart: { repository, version: "1.10.0" }, secretValues }];
  const entry = (fields) => ({ [registry.host]: { plainHTTP: true, ...fields } });
  await expect(list({ addons, registries: entry({}) })).rejects.toThrow("401");
  const registries = entry({ ...login, password: { file: "password" } });
  expect(await list({ addons, registries })).toEqual(["docker.io/a/web:1.10.0"]);
});

test("a hook whose image needs another name is refused, until its values give that name", async () => {
  await writeChart(join(folder, "hooked"), "1.0.0", { "templates/hook.yaml": HOOK });
  const plan = (values, images: string[] = []) => ({
    images: { registry: "r.test" },
    addons: [{ name: "db", chart: { path: "hooked" }, values, images }],
  });
  await expect(list(plan({ when: "pre-install", image: "a/job:1" }))).rejects.toThrow(
    /db: the hook Job\/migrate uses docker.io\/a\/job:1.*r.test\/a\/job:1/s,
  );
  expect(await list(plan({ when: "pre-install", image: "r.test/a/job:1" }, ["a/job:1"]))).toEqual([
    "docker.io/a/job:1 as r.test/a/job:1",
  ]);
  expect(await list(plan({ when: "test", image: "a/job:1" }))).toEqual([]);
});

test("a chart that fails is reported without the value that it quotes", async () => {
  await writeChart(join(folder, "loud"), "1.0.0", { "templates/a.yaml": '{{ fail (print "weak: " .Values.pin) }}' });
  const failure = list({ addons: [{ name: "loud", chart: { path: "loud" }, values: { pin: "correct-horse" } }] });
  await expect(failure).rejects.toThrow(/loud: the chart does not render: .*weak: \[redacted\]/);
});

test("a network plugin's images need its chart only if the plan departs from the pinned one", async () => {
  const kubernetes = (fields) => ({ version: "v1.34.3", network: { plugin: "flannel", ...fields } });
  expect(await list({ kubernetes: kubernetes({}) })).toContain("ghcr.io/flannel-io/flannel:v0.27.4");
  await expect(list({ kubernetes: kubernetes({ version: "v0.28.0" }) })).rejects.toThrow(
    "lacks flannel-io.github.io/flannel/flannel-v0.28.0.tgz",
  );
});
