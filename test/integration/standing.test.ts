import { existsSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { join as joinByToken } from "../../agent/server/enrol.ts";
import { readCredentials } from "../../agent/server/identity.ts";
import { openChannelIgnoringExpiry } from "../../coordinator/agents/expired-peer.ts";
import { KkError } from "../../shared/errors.ts";
import { AccessService } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { AgentCareService } from "../../shared/gen/kkctl/v1/agent_care_pb.ts";
import { CoordinatorService } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import { describeCertificate } from "../../shared/tls/credentials.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { createAuthority } from "../../shared/tls/issue.ts";
import { formatJoinToken, parseJoinToken } from "../../shared/tls/join-token.ts";
import { AGENT_BUNDLE } from "../agent/agents.ts";
import { startStanding } from "../coordinator/standing.ts";
import { eventually, runKkctl, startConfinedAgents, tempDir } from "../support/index.ts";

const env = { KKCTL_PASSPHRASE: "correct horse battery" };
const explain = ({ details }) => new KkError({ code: "unreachable", message: details, remedy: "" });
const withMotd = (content) => ({ files: [{ path: "/etc/motd", content }] });

describe("a fleet that moves from the embedded coordinator to a standing one", () => {
  const folder = tempDir("standing");
  const backup = join(folder, "backup");
  let fleet;
  let standing;

  const ok = async (args, options) => {
    const result = await fleet.kkctl(args, { env, ...options });
    expect(result, args.join(" ")).toMatchObject({ exitCode: 0 });
    return result.stdout;
  };
  const json = async (args, options) => JSON.parse(await ok([...args, "-o", "json"], options));
  const motdOf = ({ root }) => readFileSync(join(root, "etc/motd"), "utf8");
  const credentialsOf = ({ root }) => readCredentials(createHost(root));
  const certificateOf = async (agent) => describeCertificate((await credentialsOf(agent)).certificatePem);

  /** The calls of the operator's API that these credentials get past the guard of. */
  async function permitted(credentials) {
    const channel = openChannel(`127.0.0.1:${standing.port}`, credentials, { role: "coordinator" });
    const passed = [];
    for (const service of [CoordinatorService, AccessService]) {
      const client = createClient(service, channel, explain);
      for (const { localName, methodKind } of service.methods) {
        const reply = client[localName](methodKind === "client_streaming" ? [] : {});
        const first = methodKind === "server_streaming" ? reply[Symbol.asyncIterator]().next() : reply;
        if ((await first.catch((error) => error)).code !== "not-allowed") passed.push(localName);
      }
    }
    channel.close();
    return passed;
  }

  beforeAll(async () => {
    fleet = await startConfinedAgents(2);
    await ok(["apply", await fleet.plan(withMotd("marker one\n"))]);
    await ok(["state", "backup", backup]);
  });
  afterAll(() => Promise.all([fleet?.stop(), standing?.stop()]));

  it("has a backup that opens only with its passphrase, in an empty home", async () => {
    expect(readFileSync(backup, "latin1")).not.toMatch(/PRIVATE KEY|marker|demo/);
    expect(statSync(backup).mode & 0o077).toBe(0);
    const home = tempDir("home");
    const wrong = await runKkctl(["state", "restore", backup], { home, env: { KKCTL_PASSPHRASE: "another one" } });
    expect(wrong).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("passphrase is wrong") });
    try {
      await ok(["state", "restore", backup], { home });
      await ok(["diff", await fleet.plan(withMotd("marker one\n"))], { home });
      const again = await runKkctl(["state", "restore", backup], { home, env });
      expect(again).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("has plans already: demo") });
    } finally {
      await ok(["coordinator", "stop"], { home });
    }
  });

  it("is told that a token needs a standing coordinator", async () => {
    expect((await fleet.kkctl(["agent", "token", "n3", "--plan", "demo"])).stderr).toMatch(/needs a standing/);
  });

  it("keeps its agents, plan and history, and retires the embedded coordinator", async () => {
    standing = await startStanding({ setup: ["--from-backup", backup], env, settings: { observeEvery: "1s" } });
    await ok(["context", "add", "prod", "-"], { input: standing.admin });
    await ok(["state", "restore", backup]);
    expect(existsSync(join(fleet.home, "embedded"))).toBe(false);
    await ok(["apply", await fleet.plan(withMotd("marker two\n"))]);
    expect(fleet.agents.map(motdOf)).toEqual(["marker two\n", "marker two\n"]);
    const { runs } = await json(["runs", "list"]);
    expect(runs.map(({ revision }) => revision)).toEqual([2, 1]);
    expect(await ok(["runs", "show", runs[1].id])).toContain("/etc/motd");
    expect(await json(["context", "list"])).toMatchObject({
      current: "prod",
      contexts: [{}, { identity: "admin root" }],
    });
  });

  it("lets a viewer only look until it is revoked, and a node call nothing", async () => {
    const file = join(folder, "dana.json");
    await ok(["credentials", "issue", "dana", "--out", file]);
    const { credentials } = JSON.parse(readFileSync(file, "utf8"));
    const reading = ["getRun", "getStatus", "listRuns", "watchRun", "watchStatus"];
    expect((await permitted(credentials)).sort()).toEqual(reading);
    expect(await permitted(await credentialsOf(fleet.agents[0]))).toEqual([]);

    const home = tempDir("viewer");
    await ok(["context", "add", "prod", file], { home });
    writeFileSync(join(fleet.agents[0].root, "etc/motd"), "edited\n");
    const seen = await eventually(async () => {
      const { stdout } = await runKkctl(["status", "n1", "-o", "json"], { home });
      return stdout.includes("/etc/motd") && stdout;
    });
    expect(seen).not.toMatch(/marker|edited/);
    await ok(["credentials", "revoke", "dana"]);
    expect(await permitted(credentials)).toEqual([]);
  });

  const tokenFor = async (node, ttl = "1h") => ok(["agent", "token", node, "--plan", "demo", "--ttl", ttl]);
  const joinAfresh = (token) => joinByToken(createHost(tempDir("node")), token, { takeOver: false, waitSeconds: 0 });

  it("enrols one host by a token, as the node that it names, and only under the CA that it pins", async () => {
    const [token, brief] = [await tokenFor("n3"), await tokenFor("n4", "1s")];
    const ca = Buffer.from((await createAuthority("other")).certificatePem.replace(/-----.*/g, ""), "base64");
    await expect(joinAfresh(formatJoinToken({ ...parseJoinToken(token), ca }))).rejects.toThrow(/token's CA/);
    await expect(joinAfresh(token.slice(0, 200))).rejects.toThrow(/not a whole join token/);

    const racers = await Promise.allSettled([1, 2, 3].map(() => joinAfresh(token)));
    expect(racers.flatMap(({ value }) => (value ? describeCertificate(value.certificatePem).label : []))).toEqual([
      "demo/n3",
    ]);
    const spent = await execa(process.execPath, [AGENT_BUNDLE, "join", "--root", tempDir("node")], {
      input: token,
      reject: false,
    });
    expect(spent).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("has been used") });
    await sleep(1000);
    await expect(joinAfresh(brief)).rejects.toThrow(/has expired/);
  });

  it("refuses a revoked node, running or not, until it is enrolled again", async () => {
    const [, agent] = fleet.agents;
    const unused = await tokenFor("n2");
    await ok(["agent", "revoke", "n2"]);
    await expect(joinAfresh(unused)).rejects.toThrow(/revoked/);
    const plan = await fleet.plan(withMotd("marker three\n"));
    expect(await fleet.kkctl(["apply", plan])).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/n2.*revoked/),
    });
    await agent.stop();
    expect((await fleet.kkctl(["apply", plan])).stderr).toMatch(/n2.*revoked/);
    expect(motdOf(agent)).toBe("marker two\n");

    await execa(process.execPath, [AGENT_BUNDLE, "join", "--root", agent.root], { input: await tokenFor("n2") });
    await agent.start();
    await ok(["apply", plan]);
    expect(motdOf(agent)).toBe("marker three\n");
  });

  it("renews certificates by itself, and one that expired when asked", async () => {
    const [running, stopped] = fleet.agents;
    await standing.kill();
    await standing.start({ certificateLifetime: "18s" });
    await ok(["agent", "renew"]);
    await stopped.stop();
    const first = await certificateOf(running);
    const lapsed = await certificateOf(stopped);
    await eventually(async () => (await certificateOf(running)).serial !== first.serial);
    await sleep(Math.max(first.notAfter, lapsed.notAfter) - Date.now() + 1000);
    await stopped.start();
    // By now the replica's own first certificate has ended too.
    expect(await json(["agent", "list"])).toMatchObject({
      agents: [{ version: expect.any(String) }, { version: null }],
      problems: [{ nodes: ["n2"], message: expect.stringContaining("expired") }],
    });

    const credentials = await credentialsOf(running);
    const strangers = [
      [credentials, first.identity.name],
      [{ ...credentials, caPem: (await createAuthority("other")).certificatePem }, lapsed.identity.name],
    ];
    for (const [own, id] of strangers) {
      const channel = openChannelIgnoringExpiry(`127.0.0.1:${stopped.port}`, own, id);
      await expect(createClient(AgentCareService, channel, explain).getRelease({})).rejects.toThrow(/another node's/);
      channel.close();
    }
    await ok(["agent", "renew", "n2"]);
    await ok(["apply", await fleet.plan(withMotd("marker four\n"))]);
    expect((await certificateOf(stopped)).identity).toEqual(lapsed.identity);
  });

  it("lets a revoked node be taken out of the plan, untouched", async () => {
    const [kept, revoked] = fleet.agents;
    await ok(["agent", "revoke", "n2"]);
    const nodes = [{ name: "n1", address: "127.0.0.1", agentPort: kept.port }];
    await ok(["apply", await fleet.plan({ nodes, ...withMotd("five\n") }), "--remove-node", "n2"]);
    expect([motdOf(kept), motdOf(revoked)]).toEqual(["five\n", "marker four\n"]);
    expect((await json(["agent", "list"])).agents).toHaveLength(1);
  });
});
