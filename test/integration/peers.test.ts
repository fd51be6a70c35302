import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { startAgent } from "../../agent/server/agent.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { connectAgent, enrolFolder } from "../agent/agents.ts";
import { eventually, startConfinedAgents, tempDir } from "../support/index.ts";

const [shared, other] = [randomBytes(300_000), randomBytes(300_000)];
const digest = digestOf(shared);
const nodes = {};

beforeAll(async () => {
  const authority = await createAuthority("peers");
  const coordinator = await issueCredentials(authority, { role: "coordinator", name: "c" }, { label: "c" });
  for (const name of ["a", "b", "c"]) {
    const root = tempDir(name);
    await enrolFolder(root, authority, name);
    const agent = await startAgent({ root, listen: "127.0.0.1", port: 0 });
    nodes[name] = { root, agent, ...connectAgent(agent.port, coordinator) };
  }
  for (const content of [shared, other]) await nodes.a.putBlob(toChunks(digestOf(content), [content]));
});

afterAll(async () => {
  for (const { agent, close } of Object.values(nodes)) await Promise.all([close(), agent.close()]);
});

const grant = (nodeId, seconds = 60) => nodes.a.grantBlob({ digest, nodeId, seconds });
const fetch = (name, { port, size }, fields) =>
  nodes[name].fetchBlob({ digest, nodeId: "a", host: "127.0.0.1", port, size, ...fields });
const lacks = async (name) => (await nodes[name].findMissingBlobs({ digests: [digest] })).digests.length === 1;
const refuses = (port) =>
  new Promise((resolve) => {
    const socket = connect(port, "127.0.0.1", () => resolve(!socket.destroy())).on("error", () => resolve(true));
  });

it("opens one blob to one node, once, and listens only meanwhile", async () => {
  const granted = await grant("b");
  const failed = { code: "peer-failed" };
  await expect(fetch("c", granted)).rejects.toMatchObject(failed);
  await expect(fetch("b", granted, { digest: digestOf(other) })).rejects.toMatchObject(failed);
  await expect(fetch("b", granted, { nodeId: "c" })).rejects.toThrow("it is another node");
  await fetch("b", granted);
  expect([await lacks("b"), await lacks("c")]).toEqual([false, true]);
  await eventually(async () => expect(await refuses(granted.port)).toBe(true));
});

it("lets a grant expire", async () => {
  const granted = await grant("c", 1);
  await eventually(async () => expect(await refuses(granted.port)).toBe(true));
  await expect(fetch("c", granted)).rejects.toMatchObject({ code: "peer-failed" });
});

it("keeps nothing from a peer whose copy is damaged", async () => {
  writeFileSync(new BlobStore(join(nodes.a.root, "var/lib/kkctl/blobs")).path(digest), other);
  await expect(fetch("c", await grant("c"))).rejects.toMatchObject({ code: "digest-mismatch" });
  expect(await lacks("c")).toBe(true);
});

it("gives five nodes a large file with two copies from the coordinator", async () => {
  const fleet = await startConfinedAgents(5);
  onTestFinished(() => fleet.stop());
  const links = await Promise.all(fleet.agents.map(({ port }) => countingLink(port)));
  const [source, content] = [join(tempDir("source"), "large"), randomBytes(5 * 1024 * 1024)];
  writeFileSync(source, content);
  const planned = fleet.agents.map(({ name }, index) => ({ name, address: "127.0.0.1", agentPort: links[index].port }));
  const spec = { nodes: planned, files: [{ path: "/large", source }], rollout: { canary: 0, batch: "100%" } };
  expect(await fleet.kkctl(["apply", await fleet.plan(spec)])).toMatchObject({ exitCode: 0 });
  for (const { root } of fleet.agents) expect(digestOf(readFileSync(join(root, "large")))).toBe(digestOf(content));
  expect(Math.round(links.reduce((sum, { sent }) => sum + sent, 0) / content.length)).toBe(2);
});

/** Relays to an agent, and counts the bytes on their way there. */
async function countingLink(port) {
  const link = { sent: 0 };
  const server = createServer((near) => {
    const far = connect(port, "127.0.0.1");
    near.on("data", ({ length }) => {
      link.sent += length;
    });
    pipeline(near, far, near, () => {});
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  return Object.assign(link, { port: server.address().port });
}
