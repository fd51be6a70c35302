import { connect, createServer } from "node:net";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { startAgent } from "../../agent/server/agent.ts";
import { AgentState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { createAuthority } from "../../shared/tls/issue.ts";
import { enrolFolder } from "../agent/agents.ts";
import { planInput, startSite } from "../coordinator/site.ts";
import { freePort, loopback, tempDir } from "../support/index.ts";

let site;
let admin;
beforeAll(async () => {
  site = await startSite();
  ({ admin } = await site.coordinator());
});
afterAll(() => site?.stop());

const planAt = (name, agentPort) => planInput(name, { nodes: [{ name: "n1", address: "127.0.0.1", agentPort }] });

async function serve(onConnection) {
  const { port, close } = await loopback().listen(createServer(onConnection));
  onTestFinished(close);
  return port;
}

test("diff offers an agent to a new node, and says why if its port is anything but closed", async () => {
  const closed = await admin.diff({ plan: planAt("new", await freePort()) });
  expect(closed).toMatchObject({ nodes: [{ changes: [{ step: "agent" }] }], problems: [] });
  const odd = await admin.diff({ plan: planAt("new", await serve((socket) => socket.destroy())) });
  expect(odd).toMatchObject({ nodes: [{ node: "n1" }], problems: [{ code: "unreachable", warning: true }] });
});

test("diff refuses another coordinator's agent by name", async () => {
  const root = tempDir();
  await enrolFolder(root, await createAuthority("elsewhere"));
  const agent = await startAgent({ root, listen: "127.0.0.1", port: 0 });
  onTestFinished(() => agent.close());
  expect(await admin.diff({ plan: planAt("new", agent.port) })).toMatchObject({
    nodes: [],
    problems: [{ code: "agent-foreign", warning: false, message: expect.stringContaining("elsewhere") }],
  });
});

test("an enrolled agent is not absent for one connection that fails", async () => {
  const { nodes } = await site.fleet(admin, "busy", 1);
  let connections = 0;
  const port = await serve((near) => {
    if (++connections === 1) return near.destroy();
    const far = connect(nodes[0].port, "127.0.0.1").on("error", () => {});
    near.on("error", () => {}).on("close", () => far.destroy());
    near.pipe(far).pipe(near);
  });
  expect((await admin.reach({ plan: planAt("busy", port) })).nodes).toMatchObject([{ state: AgentState.READY }]);
});

test("an agent that was just heard counts as there only while its connection is open", async () => {
  const fleet = await site.fleet(admin, "heard", 2);
  await admin.apply(fleet.plan("one"));
  const [{ facts }] = await admin.nodes("heard");
  const reach = async () => (await admin.reach({ plan: fleet.plan("two") })).nodes;
  const ready = { state: AgentState.READY, arch: facts.host.arch };
  expect(await reach()).toMatchObject([ready, ready]);
  await fleet.nodes[1].stop();
  await expect.poll(reach, { timeout: 20_000 }).toMatchObject([ready, { state: AgentState.ABSENT }]);
});
