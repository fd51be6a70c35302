import { once } from "node:events";
import { readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { digestOf } from "../../shared/blobs/digest.ts";
import { AccessService } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { CoordinatorService } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { RemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { FILE, startSite } from "../coordinator/site.ts";

const SECRET = { path: "/etc/secret.conf", content: "pin=1234\n", sensitive: true };
const APPLIED = [{ path: FILE, content: "applied-content\n" }, SECRET];

let site, coordinator, planner, fleet;
beforeAll(async () => {
  site = await startSite();
  coordinator = await site.coordinator();
  planner = await coordinator.as("planner");
  fleet = await site.fleet(coordinator.admin, "prod", 1);
  await coordinator.admin.apply(fleet.plan("", { files: APPLIED }));
  writeFileSync(fleet.nodes[0].path("/etc/theirs"), "their-content\n");
});
afterAll(() => site?.stop());

/** All that the planner is told, but for the marks, which differ every time. */
async function toldOf(plan) {
  const answer = await planner.diff({ plan, prepareSite: true, review: true }).catch((error) => error.problems);
  return JSON.stringify(answer, (key, value) => (/^(mark|stateMark|salt|seal)$/.test(key) ? value.length : value));
}
const toldOfFiles = (...files) => toldOf(fleet.plan("", { files }));

test("a planner can make no call but a diff, and that not of a rollback or with a bundle", async () => {
  const passed = [];
  for (const [client, { methods }] of [
    [planner, CoordinatorService],
    [planner.access, AccessService],
    [planner.remote, RemoteService],
  ]) {
    for (const { localName, methodKind } of methods) {
      const reply = client[localName](methodKind === "client_streaming" ? [] : {});
      const first = methodKind === "server_streaming" ? reply[Symbol.asyncIterator]().next() : reply;
      if ((await first.catch((error) => error)).code !== "not-allowed") passed.push(localName);
    }
  }
  expect(passed).toEqual(["diff"]);
  for (const request of [{ rollback: {} }, { plan: fleet.plan(""), options: { fromBundles: true } }]) {
    await expect(planner.diff(request)).rejects.toMatchObject({ code: "not-allowed" });
  }
});

test("it is told which steps the plan adds, changes and drops, and which have drifted, and no content", async () => {
  expect((await planner.diff({ plan: fleet.plan("", { files: APPLIED }) })).nodes).toEqual([]);
  writeFileSync(fleet.nodes[0].path(), "edited-content\n");
  onTestFinished(() => writeFileSync(fleet.nodes[0].path(), APPLIED[0].content));
  const summariesOf = async (...files) =>
    (await planner.diff({ plan: fleet.plan("", { files }) })).nodes[0].changes.map(({ summary }) => summary);
  expect(await summariesOf(APPLIED[0], { path: "/etc/new", content: "" })).toEqual([
    "stop managing file:/etc/secret.conf",
    `put right file:${FILE}, which differs from the applied plan`,
    "add file:/etc/new",
  ]);
  expect(await summariesOf({ path: FILE, content: "" }, SECRET)).toEqual([`change file:${FILE}`]);

  for (const files of [
    [],
    APPLIED,
    [{ path: FILE, content: "" }],
    [{ path: "/etc/theirs", content: "", block: true }],
  ]) {
    expect(await toldOfFiles(...files)).not.toMatch(/-content|1234/);
  }
  const byAdmin = await coordinator.admin.diff({ plan: fleet.plan("") });
  expect(JSON.stringify(byAdmin)).toContain("edited-content");
});

test.each([
  ["a node's file", (content) => ({ path: "/etc/theirs", content }), "their-content\n"],
  ["a secret", (content) => ({ ...SECRET, content }), SECRET.content],
  ["a secret that it calls none", (content) => ({ path: SECRET.path, mode: "0600", content }), SECRET.content],
])("a right guess at %s gets the answer that a wrong one gets", async (_, fileOf, right) => {
  expect(await toldOfFiles(fileOf(right))).toBe(await toldOfFiles(fileOf("wrong\n")));
});

test("it cannot tell a file from a folder or from nothing, nor a digest of a file", async () => {
  const about = async (path) => (await toldOfFiles({ path, content: "" })).replaceAll(path, "PATH");
  expect(await about("/etc/theirs")).toBe(await about("/etc/absent"));
  expect(await about("/var/lib")).toBe(await about("/etc/absent"));
  const withDigest = (text) =>
    toldOf({
      ...fleet.plan("", { files: [{ path: "/etc/theirs", source: "guess" }] }),
      provided: { "files/0": { digest: digestOf(text) } },
    });
  expect(await withDigest("their-content\n")).toBe(await withDigest("wrong"));
});

test("no server that its plan names is dialled, and nothing enters the coordinator's cache", async () => {
  let connections = 0;
  const server = createServer((_, response) => response.writeHead(404).end()).on("connection", () => connections++);
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close());
  const { port } = server.address();
  const [host, url] = [`127.0.0.1:${port}`, `http://127.0.0.1:${port}`];
  const n1 = { name: "n1", address: "127.0.0.1", agentPort: fleet.nodes[0].port };
  const plan = fleet.plan("", {
    nodes: [
      { ...n1, internalAddress: "10.99.0.11", roles: ["control-plane"] },
      { name: "n2", address: "127.0.0.1", agentPort: port, internalAddress: "10.99.0.12", roles: ["worker"] },
    ],
    downloads: { baseURL: url },
    registries: { [host]: { plainHTTP: true, username: "ci", password: "a-password" } },
    images: { registry: host },
    kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
    packageISOs: [{ os: "debian", version: "13", url: `${url}/debian.iso` }],
    addons: [
      { name: "chart", chart: { repository: url, name: "web", version: "1.0.0" } },
      { name: "manifest", manifests: [{ url: `${url}/web.yaml` }] },
    ],
  });
  const cache = () => readdirSync(coordinator.cacheDir, { recursive: true });
  const before = cache();
  const { nodes, unchecked } = await planner.diff({ plan, prepareSite: true, review: true });
  expect(nodes[0].changes.map(({ step }) => step)).toEqual(expect.arrayContaining(["addon:chart", "kubernetes:join"]));
  expect(unchecked.join("\n")).toMatch(/lacks n2.*not pinned: .*kubeadm.*not fetched or rendered: chart, manifest/s);
  expect(unchecked.join("\n")).toContain("Any content is approved for the ISOs that are new and not pinned: debian 13");
  expect([connections, cache()]).toEqual([0, before]);

  await expect(coordinator.admin.diff({ plan })).rejects.toMatchObject({ code: "download-failed" });
  expect(connections).toBeGreaterThan(0);
});
