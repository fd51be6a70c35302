import { existsSync, statSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { createRedactor } from "../../shared/redact.ts";
import { runKkctl, tempDir } from "../support/index.ts";
import { put, startOperatorSite } from "./site.ts";
import { readSupportBundle } from "./unpack.ts";

// Each place has a secret of its own, so that finding one does not hide the failure to find another.
const secrets = [];
const secret = (place) => {
  secrets.push(`marker${secrets.length}${place}zq`);
  return secrets.at(-1);
};
const base64 = (text) => Buffer.from(text).toString("base64");
const cwd = tempDir("support");
let site, home;
const bundle = (...args) => runKkctl(["support-bundle", ...args], { home, cwd });

beforeAll(async () => {
  site = await startOperatorSite(3);
  home = await site.homeOf("admin");
  const [node] = site.fleet.nodes;
  put(node.path("/etc/app/licence"), secret("replaced"));
  const plan = (licence, notes) =>
    site.fleet.plan("", {
      files: [
        { path: "/etc/app/licence", content: licence, sensitive: true },
        { path: "/etc/app/private.conf", content: `${secret("private")}\n`, mode: "0600" },
        { path: "/etc/app/app.conf", content: `colour = blue\ndb_password = ${secret("named")}\n${notes}` },
      ],
      downloads: { baseURL: `http://fetcher:${secret("downloads")}@127.0.0.1:${site.metricsUrl.split(":")[2]}/` },
    });
  const [old, current] = [secret("old"), secret("sensitive")];
  expect((await site.coordinator.admin.apply(plan(old, ""))).problems).toEqual([]);
  expect((await site.coordinator.admin.apply(plan(current, "# again\n"))).problems).toEqual([]);

  // None of these is from the plan, so kkctl can know them only by their names and shapes.
  const inline = secret("containerd");
  const files = {
    "/etc/hosts": `127.0.0.1 localhost\n# ${old} ${current} ${inline}\n`,
    "/etc/app/private.conf": `${secret("edited")}\n`,
    "/etc/containerd/config.toml": `version = 2
[plugins."io.containerd.grpc.v1.cri".registry.configs."r.example.test".auth]
  username = "robot"
  password = '${inline}'
  auth = "${base64(`robot:${secret("auth")}`)}"
  identitytoken = """
${secret("identity")}"""
`,
    "/etc/containerd/certs.d/r.example.test/hosts.toml": `server = "https://r.example.test"
[host."https://m.example.test".header]
  x-custom = ["${secret("header")}"]
`,
    "/etc/kubernetes/kubelet.conf": `clusters:\n- cluster:\n    server: https://10.0.0.1:6443
users:\n- user:\n    client-key-data: ${base64(secret("key"))}\n    token: ${secret("token")}\n`,
    "/etc/kubernetes/admin.conf": secret("admin"),
    "/etc/kubernetes/pki/ca.key": secret("pki"),
    "/etc/rancher/k3s/config.yaml": `token: ${secret("k3s")}\n`,
    "/etc/systemd/system/containerd.service.d/proxy.conf": `[Service]
Environment="HTTPS_PROXY=http://me:${secret("proxy")}@proxy.example.test:3128"\n`,
  };
  for (const [path, content] of Object.entries(files)) put(node.path(path), content);
});
afterAll(() => site?.stop());

it("gathers the chosen nodes, goes on without one that is down, and holds no secret", async () => {
  await site.fleet.nodes[1].stop();
  const result = await bundle("n1", "n2", "--out", "one.tar.gz");
  expect(result).toMatchObject({ exitCode: 0, stderr: expect.stringMatching(/warning \[unreachable\].*n2/s) });
  expect(statSync(join(cwd, "one.tar.gz")).mode & 0o777).toBe(0o600);

  const texts = await readSupportBundle(join(cwd, "one.tar.gz"));
  for (const [path, text] of Object.entries(texts)) {
    expect(text, path).not.toMatch(/marker\d|PRIVATE KEY/);
    expect(createRedactor(secrets)(text), path).toBe(text);
    if (path.endsWith(".json")) JSON.parse(text);
  }
  const of = (path) => texts[`prod/nodes/n1/${path}`];
  expect(of("files/etc/containerd/config.toml")).toContain('username = "robot"');
  expect(of("files/etc/containerd/certs.d/r.example.test/hosts.toml")).toContain("https://m.example.test");
  expect(of("files/etc/kubernetes/kubelet.conf")).toContain("server: https://10.0.0.1:6443");
  expect(of("files/etc/systemd/system/containerd.service.d/proxy.conf")).toContain("@proxy.example.test:3128");
  expect(of("files/etc/app/app.conf")).toContain("colour = blue");
  expect(of("omitted.txt")).toContain("/etc/app/licence (sensitive)");
  expect(of("journal.jsonl")).toContain('"step":"file:/etc/app/licence"');
  expect(JSON.parse(of("facts.json")).membership).toMatchObject({ node: "n1", revision: 2 });
  expect(JSON.parse(texts["prod/nodes/n2/status.json"]).name).toBe("n2");
  expect(JSON.parse(texts["prod/plan.json"]).spec.nodes).toHaveLength(3);
  expect(Object.keys(texts).filter((path) => /^prod\/runs\/.*\.log$/.test(path))).toHaveLength(2);
  expect(Object.keys(texts).join()).not.toContain("n3");
});

it("refuses an unknown node, a file that exists and a viewer, and leaves nothing behind", async () => {
  put(join(cwd, "taken"), "mine");
  expect((await bundle("n9")).stderr).toContain("no node is named n9");
  expect(await bundle("--out", "taken")).toMatchObject({
    exitCode: 2,
    stderr: expect.stringContaining("taken exists"),
  });
  const viewer = await runKkctl(["support-bundle", "--out", "seen"], { home: await site.homeOf("viewer"), cwd });
  expect(viewer.stderr).toContain("not-allowed");
  expect([existsSync(join(cwd, "taken")), existsSync(join(cwd, "seen"))]).toEqual([true, false]);
});
