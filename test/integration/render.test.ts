import { readdir, readFile, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { KUBEADM_VERSIONS, kubeadmPath, runKkctl, tempDir } from "../support/index.ts";

const CONFIG = "etc/kubernetes/kkctl/kubeadm.yaml";
const env = { HARBOR_PASSWORD: 'a"b\\c' };

async function render(node, edit = () => {}, ...flags) {
  const folder = tempDir("render");
  const plan = parse(await readFile("examples/production.yaml", "utf8"));
  edit(plan.spec);
  await writeFile(join(folder, "plan.yaml"), stringify(plan));
  const out = join(folder, "out");
  const result = await runKkctl(["render", join(folder, "plan.yaml"), "--node", node, "--out", out, ...flags], { env });
  return { ...result, out, read: (path) => readFile(join(out, path), "utf8") };
}

it("accepts every example", async () => {
  for (const name of await readdir("examples")) {
    expect(await runKkctl(["validate", `examples/${name}`])).toMatchObject({ exitCode: 0, stderr: "" });
  }
});

it("writes a worker's files at their paths, with credentials kept private", async () => {
  const { exitCode, out, read } = await render("w1", undefined, "--containerd", "1.7");
  expect(exitCode).toBe(0);
  expect(await read("etc/hosts")).toContain("127.0.0.1 api.prod.internal\n192.0.2.11 cp1\n");
  expect(await read("etc/kkctl/haproxy.cfg")).toContain("server cp3 192.0.2.13:6443");
  expect(await read("etc/kkctl/pod-routes")).toContain("10.233.68.0/24 via 192.0.2.22");
  expect(await read("etc/containerd/config.toml")).toMatch(/^version = 2/);
  expect((await stat(join(out, "etc/containerd/config.toml"))).mode & 0o777).toBe(0o600);
});

it("gives --containerd's release its own form of hosts.toml, and refuses one that is too old", async () => {
  const mirrored = (spec) => Object.assign(spec, { mirrors: { "*": ["http://[2001:db8::5]:8080"] } });
  const [old, recent, tooOld] = await Promise.all(
    ["1.7", "2.1", "1.5"].map((release) => render("w1", mirrored, "--containerd", release)),
  );
  const hosts = "etc/containerd/certs.d/_default/hosts.toml";
  expect(await old.read(hosts)).not.toBe(await recent.read(hosts));
  expect(tooOld).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("1.6") });
});

it("gives containerd a proxy that is all a plan for hosts says about pulls", async () => {
  const { read } = await render("w1", (spec) => {
    for (const field of Object.keys(spec)) delete spec[field];
    spec.nodes = [{ name: "w1", address: "192.0.2.21" }];
    spec.proxy = { https: "http://proxy.example.test:3128" };
  });
  expect(await read("etc/systemd/system/containerd.service.d/kkctl-proxy.conf")).toContain("proxy.example.test");
});

it.each([
  [{ offline: true }, "_default"],
  [{ images: { registry: "http://hub.example.test:8080" } }, "hub.example.test:8080"],
])("gives containerd %j too, if that is all", async (fields, folder) => {
  const { read } = await render("w1", (spec) => {
    for (const field of Object.keys(spec)) delete spec[field];
    Object.assign(spec, { nodes: [{ name: "w1", address: "192.0.2.21" }], ...fields });
  });
  expect(await read(`etc/containerd/certs.d/${folder}/hosts.toml`)).toContain("server");
});

it.each([
  ["files[0]", { files: [{ path: "/etc/kkctl/haproxy.cfg", source: "absent", select: { labels: { zone: "b" } } }] }],
  ["files[0]", { files: [{ path: "/etc/containerd/config.toml", content: "", select: { os: "rocky" } }] }],
  ["services[0]", { services: [{ name: "containerd", running: false }] }],
  ["ip_forward", { sysctls: { "net.ipv4.ip_forward": 0 } }],
])("has validate refuse, with no secret, the %s that kkctl needs otherwise", async (field, fields) => {
  const plan = parse(await readFile("examples/production.yaml", "utf8"));
  const input = stringify({ ...plan, spec: { ...plan.spec, ...fields } });
  const { exitCode, stdout } = await runKkctl(["validate", "-", "-o", "json"], { input });
  expect(JSON.parse(stdout).problems).toMatchObject([{ source: { field: expect.stringContaining(field) } }]);
  expect(exitCode).toBe(2);
});

it("names the nodes that there are", async () => {
  expect(await render("w9")).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("cp1, cp2") });
});

it.each(KUBEADM_VERSIONS)("writes a configuration that kubeadm %s reads without a warning", async (version) => {
  const { out } = await render("cp1", (spec) => {
    Object.assign(spec.kubernetes, { version, apiServer: { extraArgs: { "audit-log-maxage": "7" } } });
  });
  const args = ["config", "migrate", "--old-config", join(out, CONFIG)];
  const { stdout, stderr } = await execa(await kubeadmPath(version), args);
  expect(stdout).toMatch(/audit-log-maxage(: |\n +value: )"7"/);
  expect(stderr).not.toMatch(/unknown field|error unmarshaling|deprecated API/);
});
