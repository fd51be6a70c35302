import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { startAgent } from "../../agent/server/agent.ts";
import { Directory } from "../../coordinator/agents/directory.ts";
import { AgentPool } from "../../coordinator/agents/pool.ts";
import { Enrolments } from "../../coordinator/store/node-store.ts";
import { Tenure } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { LiveCredentials } from "../../shared/tls/credentials.ts";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { enrolFolder } from "../agent/agents.ts";
import { freePort, loopback, runKkctl, startConfinedAgents, tempDir } from "../support/index.ts";
import { commandsIn } from "../support/remedies.ts";

const motd = (content) => ({ files: [{ path: "/etc/motd", content }] });
const motdOf = ({ root }) => readFileSync(join(root, "etc/motd"), "utf8");
const problemsIn = ({ stdout }) => JSON.parse(stdout).problems;

async function startFleet(count) {
  const fleet = await startConfinedAgents(count);
  onTestFinished(() => fleet.stop());
  const apply = async (spec, ...flags) => fleet.kkctl(["apply", await fleet.plan(spec), "-o", "json", ...flags]);
  expect(await apply(motd("one"))).toMatchObject({ exitCode: 0 });
  return { ...fleet, apply };
}

/** A port that hangs up on whoever dials it, and counts them. */
async function trap() {
  const seen = { port: 0, calls: 0 };
  const server = createServer((socket) => {
    seen.calls += 1;
    socket.destroy();
  });
  const { port, close } = await loopback().listen(server);
  onTestFinished(close);
  return Object.assign(seen, { port });
}

test("--limit keeps kkctl off the other hosts and their bastions, and a node that is off can be skipped", async () => {
  const { agents, apply } = await startFleet(2);
  const [n1, n2] = agents;
  const sshd = await trap();
  const ssh = { port: sshd.port };
  await n2.stop();
  const nodes = [
    { name: "n1", address: "127.0.0.1", agentPort: n1.port },
    { name: "n2", address: "127.0.0.1", agentPort: n2.port },
    { name: "n3", address: "127.0.0.2", agentPort: sshd.port, ssh: { jump: { host: "127.0.0.1", port: sshd.port } } },
  ];
  expect(await apply({ ...motd("two"), ssh, nodes }, "--limit", "n1")).toMatchObject({ exitCode: 0 });
  expect(problemsIn(await apply({ ssh, nodes }, "--limit", "n4"))).toMatchObject([{ code: "usage" }]);
  expect([agents.map(motdOf), sshd.calls]).toEqual([["two", "one"], 0]);

  const two = [{ ...motd("three"), ssh }, "--remove-node", "n3"];
  const [off] = problemsIn(await apply(...two));
  expect(off).toMatchObject({ code: "unreachable", nodes: ["n2"], step: null });
  expect(off.message).toMatch(/cannot reach the agent of n2 .*connection refused.*no SSH/s);
  expect(await apply(...two, /--skip-unreachable/.exec(off.remedy)[0])).toMatchObject({ exitCode: 0 });
  expect(agents.map(motdOf)).toEqual(["three", "one"]);
});

test("a colleague with an empty home is told how to share the coordinator, and that locks nobody out", async () => {
  const first = await startFleet(1);
  const [home, cwd] = [tempDir("colleague"), tempDir("files")];
  const options = { cwd, env: { KKCTL_PASSPHRASE: "correct horse battery" } };
  const colleague = (args) => runKkctl(args, { ...options, home });
  onTestFinished(() => colleague(["coordinator", "stop"]));
  const plan = await first.plan(motd("two"));

  const [{ remedy }] = problemsIn(await colleague(["apply", plan, "-o", "json"]));
  expect(remedy).toMatch(/kkctl credentials issue.*kkctl context add.*--take-over.*locks/s);
  const [backup, restore] = commandsIn(remedy).filter(([noun]) => noun === "state");
  expect(await first.kkctl(backup, options)).toMatchObject({ exitCode: 0 });
  expect(await colleague(restore)).toMatchObject({ exitCode: 0 });
  expect(await colleague(["apply", plan])).toMatchObject({ exitCode: 0 });
  expect(motdOf(first.agents[0])).toBe("two");
  expect(JSON.parse((await first.kkctl(["agent", "list", "-o", "json"])).stdout).problems).toEqual([]);
});

test("hosts that have all moved are known by their identities, and strangers are not taken for them", async () => {
  const { agents, apply, kkctl, plan } = await startFleet(2);
  const at = (...addresses) => ({
    ...motd("moved"),
    nodes: agents.map(({ name, port }, index) => ({ name, address: addresses[index], agentPort: port })),
  });
  for (const command of ["apply", "diff"]) {
    const refusal = async (spec) => problemsIn(await kkctl([command, await plan(spec), "-o", "json"]));
    expect(await refusal(at("127.0.0.2", "127.0.0.3"))).toMatchObject([
      { code: "change-refused", message: expect.stringContaining("shares no host") },
    ]);
    expect(await refusal(at("127.0.0.1", "127.0.0.3"))).toMatchObject([
      { code: "change-refused", nodes: ["n2"], message: expect.stringContaining("still answers at 127.0.0.1") },
    ]);
  }

  for (const agent of agents) {
    await agent.stop();
    const moved = await startAgent({ root: agent.root, listen: "127.0.0.2", port: agent.port });
    onTestFinished(() => moved.close());
  }
  expect(await apply(at("127.0.0.2", "127.0.0.2"))).toMatchObject({ exitCode: 0 });
  expect(agents.map(motdOf)).toEqual(["moved", "moved"]);
  const { nodes } = JSON.parse((await kkctl(["status", "-o", "json"])).stdout);
  expect(nodes).toMatchObject(agents.map(() => ({ address: "127.0.0.2", states: ["ok"] })));
});

test("the name of a plan whose hosts are gone is freed by the command that the refusal gives", async () => {
  const { agents, kkctl } = await startFleet(1);
  await agents[0].stop();
  const path = join(tempDir(), "plan.json");
  const nodes = [{ name: "n1", address: "127.0.0.2", agentPort: await freePort(), ssh: { port: await freePort() } }];
  writeFileSync(path, JSON.stringify({ metadata: { name: "demo" }, spec: { nodes } }));
  const [{ remedy }] = problemsIn(await kkctl(["apply", path, "-o", "json"]));
  expect(await kkctl(commandsIn(remedy)[0])).toMatchObject({ exitCode: 0 });
  expect(problemsIn(await kkctl(["apply", path, "-o", "json"]))).toMatchObject([{ step: "install agent" }]);
});

test.each([
  ["node", /clock.*refuses the coordinator's certificate|refuses the coordinator's certificate.*clock/s],
  ["coordinator", /not valid until/],
])("a wrong clock is named where the %s's is two days behind", async (behind, message) => {
  const [root, ca] = [tempDir(), await createAuthority("test CA")];
  // TLS goes by the true time, so what is issued in the future is what a clock that is behind would see.
  const issuedBy = async (party, work) => {
    if (party !== behind) vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 2 * 86_400_000 });
    return work().finally(() => vi.useRealTimers());
  };
  await issuedBy("node", () => enrolFolder(root, ca, "id"));
  const credentials = await issuedBy("coordinator", () => issueCredentials(ca, { role: "coordinator", name: "c" }));
  const agent = await startAgent({ root, listen: "127.0.0.1", port: 0 });
  const pool = new AgentPool(new LiveCredentials(credentials), async (node) => node);
  onTestFinished(() => agent.close().then(() => pool.close()));
  const roster = { nodes: { id: { plan: "p", name: "n1", tenure: Tenure.HELD } }, revoked: [] };
  const node = { name: "n1", host: "127.0.0.1", port: agent.port };
  await expect(new Directory(pool, new Enrolments(roster)).agentAt("p", node).getFacts({})).rejects.toMatchObject({
    code: "clock-skew",
    message: expect.stringMatching(message),
  });
});
