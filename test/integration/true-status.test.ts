import { randomBytes } from "node:crypto";
import { cpSync } from "node:fs";
import http2 from "node:http2";
import { afterAll, beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { openStore } from "../../coordinator/store/store.ts";
import { silentLogger } from "../../shared/log.ts";
import { statesOf } from "../../shared/node-state.ts";
import { spellingsOf } from "../../shared/redact.ts";
import { connectAgent, fileStep, spawnAgent } from "../agent/agents.ts";
import { startSite } from "../coordinator/site.ts";
import { startConfinedAgents } from "../support/confined-agents.ts";
import { tempDir } from "../support/index.ts";

let site;
let admin;
let store;
beforeAll(async () => {
  site = await startSite();
  ({ admin } = await site.coordinator());
  store = await openStore(site.nats.options, site.stateKey, silentLogger());
});
afterAll(async () => {
  await store?.close();
  await site?.stop();
});

const states = async (plan, client = admin) => (await client.nodes(plan)).map((node) => statesOf(node).join());

test("the run and the status agree on which nodes a limit leaves behind", async () => {
  const fleet = await site.fleet(admin, "limited", 3);
  await admin.apply(fleet.plan("one"));
  expect((await admin.apply(fleet.plan("one"), { limit: ["n1"] })).behind).toEqual([]);
  const { behind } = await admin.apply(fleet.plan("two"), { limit: ["n1"] });
  expect([behind, (await admin.getStatus({ plan: "limited" })).plans[0].behind]).toEqual([
    ["n2", "n3"],
    ["n2", "n3"],
  ]);
  expect(await states("limited")).toEqual(["ok", "behind", "behind"]);
});

test("a revision covers the charts, binaries and bundles that come with the plan's text", async () => {
  const fleet = await site.fleet(admin, "inputs", 1);
  const blob = (digit) => ({ digest: `sha256:${digit.repeat(64)}` });
  const inputs = [
    { provided: { "addons/0/chart": blob("1"), "example.test/arm64/tool": blob("2") } },
    { provided: { "addons/0/chart": blob("1") } },
    { provided: { "addons/0/chart": blob("3") } },
    { provided: { "addons/0/chart": blob("3") }, bundle: { downloads: { tool: blob("4") } } },
    { provided: { "addons/0/chart": blob("3") }, bundle: { downloads: { tool: blob("4") } } },
    { provided: { "addons/0/chart": blob("3") }, bundle: { downloads: { tool: blob("5") } } },
  ];
  const revisions = [];
  for (const input of inputs) revisions.push((await admin.apply({ ...fleet.plan("same"), ...input })).revision);
  expect(revisions).toEqual([1, 1, 2, 3, 3, 4]);
  expect((await store.plans.stored(await store.plans.get("inputs"))).input.bundle.downloads.tool.digest).toBe(
    blob("5").digest,
  );
});

test.each([
  ["the same plan", (fleet, client) => client.apply(fleet.plan("two")), "two"],
  ["another plan", (fleet, client) => client.apply(fleet.plan("three")), "three"],
  ["a rollback", (_, client, plan) => client.run("rollback", { plan }), "one"],
])("after JetStream has lost the current revision, status says so and %s mends it", async (_, mend, content) => {
  const plan = `lost-${content}`;
  const fleet = await site.fleet(admin, plan, 2);
  for (const text of ["one", "two"]) await admin.apply(fleet.plan(text));
  await store.large.remove((await store.plans.get(plan)).revisions.at(-1).object);
  const fresh = await site.coordinator();
  const problems = async () => (await fresh.admin.getStatus({ plan })).plans[0].problems.map(({ remedy }) => remedy);
  expect(await problems()).toEqual([expect.stringContaining("with all the nodes that it has now (n1, n2)")]);
  const partial = fleet.plan("two", {}, { of: fleet.nodes.slice(1) });
  for (const refused of [await fresh.admin.apply(partial), await fresh.admin.run("reset", { plan })]) {
    expect(refused.problems.map(({ remedy }) => remedy)).toEqual(await problems());
  }
  expect((await mend(fleet, fresh.admin, plan)).state).toBe("SUCCEEDED");
  expect([fleet.contents(), await problems()]).toEqual([[content, content], []]);
  expect((await fresh.admin.run("reset", { plan })).state).toBe("SUCCEEDED");
});

test("a task that reaches its agent late is not started, whichever way the node's clock is wrong", async () => {
  const [node] = (await site.fleet(admin, "late", 1)).nodes;
  const agent = connectAgent(node.port, await site.credentialsOf("coordinator"));
  onTestFinished(agent.close);
  for (const lateMs of [90_000, -90_000]) {
    const late = agent.run([fileStep("/etc/site.conf", "late")], { sentUnixMs: BigInt(Date.now() - lateMs) });
    await expect(late).rejects.toMatchObject({ code: "task-late" });
  }
  expect(node.read()).toBeUndefined();
});

test("a node whose clock is days out still gets its tasks", async () => {
  const fleet = await site.fleet(admin, "skewed", 1);
  const [node] = fleet.nodes;
  await node.stop();
  vi.stubEnv("NODE_OPTIONS", "--import=data:text/javascript,Date.now=(now=>()=>now()+2e8)(Date.now)");
  const agent = await spawnAgent(node.root).finally(() => vi.unstubAllEnvs());
  onTestFinished(() => agent.stop());
  const run = await admin.apply(fleet.plan("on time", {}, { of: [{ ...node, port: agent.port }] }));
  expect([run.state, node.read()]).toEqual(["SUCCEEDED", "on time"]);
});

test("no call brings a node the secret of another", async () => {
  const received = new Map();
  const { createSecureServer } = http2;
  const spy = vi.spyOn(http2, "createSecureServer").mockImplementation((...args) =>
    createSecureServer(...args).on("stream", (stream) => {
      const [emit, port] = [stream.emit.bind(stream), stream.session.socket.localPort];
      stream.emit = (event, ...rest) => {
        if (event === "data") received.set(port, (received.get(port) ?? "") + rest[0].toString("latin1"));
        return emit(event, ...rest);
      };
    }),
  );
  onTestFinished(() => spy.mockRestore());
  const fleet = await site.fleet(admin, "private", 3);
  const secrets = fleet.nodes.map(() => randomBytes(12).toString("hex"));
  const files = (round) =>
    fleet.nodes.map(({ name }, index) => ({
      path: "/etc/secret",
      content: `resources:\n  round: ${round}\n  key: ${secrets[index]}\n`,
      sensitive: true,
      select: { nodes: [name] },
    }));
  for (const round of [1, 2]) await admin.apply(fleet.plan("", { files: files(round) }));
  await admin.diff({ plan: fleet.plan("", { files: files(3) }) });
  await admin.nodes("private");
  for (const { name } of fleet.nodes) await admin.collectSupport({ plan: "private", node: name });
  await admin.run("rollback", { plan: "private" });
  await admin.run("reset", { plan: "private" });
  const heard = fleet.nodes.map(({ port }) =>
    secrets.filter((secret) => spellingsOf(secret).some((form) => received.get(port).includes(form))),
  );
  expect(heard).toEqual(secrets.map((own) => [own]));
});

test("a copy of the coordinator's state sees that another copy has applied something else", async () => {
  const fleet = await startConfinedAgents(1);
  const copy = { home: tempDir("copy") };
  onTestFinished(async () => {
    await fleet.kkctl(["coordinator", "stop"], copy);
    await fleet.stop();
  });
  const apply = async (content, options) =>
    fleet.kkctl(["apply", await fleet.plan({ files: [{ path: "/etc/x", content }] })], options);
  await apply("one");
  await fleet.kkctl(["coordinator", "stop"]);
  cpSync(fleet.home, copy.home, { recursive: true });
  await apply("mine");
  expect(await apply("theirs", copy)).toMatchObject({
    exitCode: 0,
    stderr: expect.stringContaining("a copy of its state"),
  });
  expect((await fleet.kkctl(["status"])).stdout).toMatch(/n1 +behind.*a copy of its state/s);
  expect(await apply("mine")).toMatchObject({ exitCode: 0 });
  expect((await fleet.kkctl(["status"])).stdout).toMatch(/n1 +ok/);
});

test.each([
  [{ files: [{ path: "/var/lib/kkctl/ledger.json", content: "" }] }, "belongs to kkctl's own agent"],
  [{ files: [{ path: "/opt/kkctl/agent.env", content: "x", block: true }] }, "belongs to kkctl's own agent"],
  [{ files: [{ path: "/etc/systemd/system/kk-agent.service", content: "" }] }, "belongs to kkctl's own agent"],
  [
    { files: [{ path: "/etc/systemd/system/kk-agent.service.d/a.conf", content: "[Service]\nExecStart=\n" }] },
    "`ExecStart=`",
  ],
  [
    { files: [{ path: "/etc/systemd/system/service.d/a.conf", content: "[Service]\nPrivateNetwork=yes\n" }] },
    "`PrivateNetwork=`",
  ],
  [{ services: [{ name: "kk-agent", running: false }] }, "stop or disable"],
  [{ services: [{ name: "kk-agent", enabled: false }] }, "stop or disable"],
  [
    {
      files: [
        {
          path: "/etc/systemd/system/kk-agent.service.d/a.conf",
          content: "[Service]\nEnvironment=KKCTL_LOG_LEVEL=debug\n",
        },
      ],
    },
    undefined,
  ],
])("a plan cannot break its own agent: %j", async (spec, refusal) => {
  const fleet = await site.fleet(admin, `own-${randomBytes(3).toString("hex")}`, 1);
  const { problems } = await admin.apply(fleet.plan("", spec));
  expect(problems.map(({ message }) => message)).toEqual(refusal ? [expect.stringContaining(refusal)] : []);
});
