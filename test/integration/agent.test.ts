import { execFile } from "node:child_process";
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import * as grpc from "@grpc/grpc-js";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { startAgent } from "../../agent/server/agent.ts";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import {
  AGENT_BUNDLE,
  clientOn,
  connectAgent,
  enrolFolder,
  fileStep,
  revertStep,
  spawnAgent,
  step,
} from "../agent/agents.ts";
import { put, snapshot, textAt } from "../agent/engine.ts";
import { eventually, tempDir } from "../support/index.ts";

const authority = await createAuthority("test");
const credentialsOf = (role, ca = authority) => issueCredentials(ca, { role, name: `${role}-2` }, { label: role });
const coordinator = await credentialsOf("coordinator");

async function enrolled() {
  const root = tempDir();
  await enrolFolder(root, authority);
  return root;
}

function connect(port, credentials = coordinator) {
  const client = connectAgent(port, credentials);
  onTestFinished(client.close);
  return client;
}

async function spawned(root) {
  const agent = await spawnAgent(root);
  onTestFinished(() => agent.stop());
  return { ...agent, client: connect(agent.port) };
}

describe("an agent", () => {
  let root: string;
  let agent: Awaited<ReturnType<typeof startAgent>>;
  beforeAll(async () => {
    root = await enrolled();
    agent = await startAgent({ root, listen: "127.0.0.1", port: 0 });
  });
  afterAll(() => agent.close());

  const intrude = (client) => client.run([fileStep("/intruder", "x")]);

  it("refuses a caller with no certificate", async () => {
    const anonymous = grpc.credentials.createSsl(Buffer.from(authority.certificatePem), null, null, {
      checkServerIdentity: () => undefined,
    });
    const client = clientOn(
      new grpc.Client(`127.0.0.1:${agent.port}`, anonymous, {
        "grpc.ssl_target_name_override": "kkctl",
        "grpc.enable_http_proxy": 0,
      }),
    );
    onTestFinished(client.close);
    await expect(intrude(client)).rejects.toMatchObject({ code: "unreachable" });
    expect(existsSync(join(root, "intruder"))).toBe(false);
  });

  it("refuses another CA's coordinator", async () => {
    const foreign = await credentialsOf("coordinator", await createAuthority("other"));
    const client = connect(agent.port, { ...foreign, caPem: authority.certificatePem });
    await expect(intrude(client)).rejects.toMatchObject({ code: "unreachable" });
    expect(existsSync(join(root, "intruder"))).toBe(false);
  });

  it.each(["node", "admin", "viewer"])("refuses a certificate of its own CA with the role %s", async (role) => {
    const client = connect(agent.port, await credentialsOf(role));
    await expect(intrude(client)).rejects.toMatchObject({ code: "not-allowed" });
    await expect(client.getFacts({})).rejects.toMatchObject({ code: "not-allowed" });
    expect(existsSync(join(root, "intruder"))).toBe(false);
  });

  it("keeps its state private", () => {
    expect(statSync(join(root, "var/lib/kkctl")).mode & 0o777).toBe(0o700);
  });

  it("streams a task's progress, and reports what it owns and how that drifts", async () => {
    const client = connect(agent.port);
    const membership = { plan: "prod", node: "n1", revision: 3 };
    const result = await client.run([fileStep("/etc/motd", "hello\n")], { membership });
    expect(result.progress).toMatchObject([{ step: "file:/etc/motd", kind: { value: "create /etc/motd" } }]);
    expect(await client.getNodeState({})).toMatchObject({
      facts: { epoch: 1n, membership, owned: ["file:/etc/motd"], confined: true, liveRun: "" },
      drift: [],
      health: [],
    });
    put(root, "/etc/motd", "edited\n");
    const { drift } = await client.getNodeState({});
    expect(drift).toMatchObject([{ summary: "update /etc/motd", diff: expect.stringContaining("-edited\n+hello") }]);
  });

  it("runs a typed call as a task", async () => {
    const client = connect(agent.port);
    const header = { id: "typed", epoch: 1n };
    const { result } = await client.writeFile({ header, file: fileStep("/typed", "1").kind.value });
    expect(result.changes).toMatchObject([{ step: "file:/typed", summary: "create /typed" }]);
    await client.run([revertStep("typed")]);
    expect(existsSync(join(root, "typed"))).toBe(false);
    await expect(client.writeFile({ header })).rejects.toMatchObject({ code: "usage" });
    const refused = await client.ensureService({ header: { id: "service", epoch: 1n }, service: { unit: "x" } });
    expect(refused.result.failure).toMatchObject({ code: "host-unsupported", step: "service:x" });
  });

  it("takes a blob in chunks, and names it only if its digest matches", async () => {
    const client = connect(agent.port);
    const bytes = randomBytes(3_000_000);
    const digest = digestOf(bytes);
    await expect(client.putBlob(toChunks(digest, [bytes.subarray(1)]))).rejects.toMatchObject({
      code: "digest-mismatch",
    });
    expect((await client.findMissingBlobs({ digests: [digest] })).digests).toEqual([digest]);
    await client.putBlob(toChunks(digest, [bytes]));
    expect((await client.findMissingBlobs({ digests: [digest] })).digests).toEqual([]);
    await client.run([fileStep("/bin/tool", { digest })]);
    expect(readFileSync(join(root, "bin/tool")).equals(bytes)).toBe(true);
  });

  it("carries on when the connection drops, and gives the result to the next caller", async () => {
    const steps = Array.from({ length: 100 }, (_, n) => fileStep(`/dropped/${n}`, "x"));
    const first = connect(agent.port);
    for await (const _ of first.runTask({ header: { id: "dropped", epoch: 1n }, steps })) break;
    first.close();
    await eventually(() => expect(textAt(root, "/dropped/99")).toBe("x"));
    expect((await connect(agent.port).run(steps, { id: "dropped" })).changes).toHaveLength(100);
  });

  it("refuses a step that it does not know before changing anything", async () => {
    const { failure } = await connect(agent.port).run([fileStep("/early", "x"), step("future", undefined, undefined)]);
    expect(failure).toMatchObject({ code: "host-unsupported", step: "future" });
    expect(existsSync(join(root, "early"))).toBe(false);
  });
});

describe("the kk-agent program", () => {
  const many = (text) => Array.from({ length: 200 }, (_, n) => fileStep(`/etc/many/${n}`, text.repeat(2000)));

  it.each(["SIGKILL", "SIGTERM"])("resumes a task after %s, and can then revert all of it", async (signal) => {
    const root = await enrolled();
    for (let n = 0; n < 200; n += 2) put(root, `/etc/many/${n}`, "old".repeat(2000), 0o640);
    const before = snapshot(root);
    const first = await spawned(root);
    const follow = async () => {
      for await (const { event } of first.client.runTask({ header: { id: "cut", epoch: 5n }, steps: many("new") })) {
        if (event.value.step === "file:/etc/many/5") void first.stop(signal);
      }
    };
    await expect(follow()).rejects.toMatchObject({ code: "unreachable" });
    await first.stop("SIGKILL");
    for (let n = 0; n < 200; n += 2) expect(textAt(root, `/etc/many/${n}`)).toMatch(/^((old){2000}|(new){2000})$/);

    const { client } = await spawned(root);
    await expect(client.run([], { epoch: 4n })).rejects.toMatchObject({ code: "stale-epoch" });
    const result = await client.run(many("new"), { id: "cut", epoch: 5n });
    expect(result.failure).toBeUndefined();
    expect(result.changes).toHaveLength(200);
    expect(result.progress.length).toBeLessThan(200);
    expect((await client.inspect({ steps: many("new") })).ledgerCurrent).toBe(true);

    await client.run([revertStep("cut")], { epoch: 6n });
    expect(snapshot(root)).toEqual(before);
  });

  it("lists its ledger, and keeps secrets out of its log", async () => {
    const root = await enrolled();
    const { client, log, stop } = await spawned(root);
    put(root, "/hunter2-marker/x", "");
    await client.run([fileStep("/etc/a", "hunter2-marker")], { secrets: ["hunter2-marker"] });
    const { failure } = await client.run([{ ...fileStep("/hunter2-marker", "x"), id: "folder" }], {
      secrets: ["hunter2-marker"],
    });
    expect(failure.message).toBe("/[redacted] exists and is not a regular file");
    await stop();
    expect(log.join()).toContain("create /etc/a");
    expect(log.join()).not.toContain("hunter2");
    const { stdout } = await promisify(execFile)(process.execPath, [AGENT_BUNDLE, "ledger", "--root", root]);
    expect(stdout).toBe("file:/etc/a\n  created /etc/a\n");
  });

  it.each([
    [["--port", "http"], 2, "http is not a port"],
    [["frob"], 2, 'there is no command "frob"'],
    [["--frob"], 2, "--frob"],
    [[], 2, "not enrolled"],
  ])("explains %j", async (args, code, text) => {
    const running = promisify(execFile)(process.execPath, [AGENT_BUNDLE, "--root", tempDir(), ...args]);
    await expect(running).rejects.toMatchObject({ code, stderr: expect.stringContaining(text) });
  });
});
