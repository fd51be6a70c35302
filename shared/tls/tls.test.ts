import * as grpc from "@grpc/grpc-js";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { KkError } from "../errors.ts";
import { AgentService } from "../gen/kkctl/v1/agent_pb.ts";
import { createClient } from "../grpc/client.ts";
import { addService, listen } from "../grpc/server.ts";
import { checkCredentials, describeCertificate, isDueForRenewal, LiveCredentials } from "./credentials.ts";
import { openChannel, serverCredentials } from "./grpc.ts";
import { identityOf, requireRole } from "./identity.ts";
import { createAuthority, createRequest, generateKey, issueCredentials, signRequest } from "./issue.ts";
import { probePeer } from "./probe.ts";

const authority = await createAuthority("made by ops@laptop, today");
const node = { role: "node", name: "n1" };
const coordinator = await issueCredentials(authority, { role: "coordinator", name: "c1" });

describe("certificates", () => {
  test("carry one identity and start in the past", async () => {
    const info = describeCertificate((await issueCredentials(authority, node, { label: "prod/w1" })).certificatePem);
    expect(info).toMatchObject({ identity: node, label: "prod/w1", issuer: "made by ops@laptop, today" });
    expect(Date.now() - info.notBefore.getTime()).toBeGreaterThan(50 * 60_000);
    expect(isDueForRenewal(info)).toBe(false);
    expect(isDueForRenewal(info, Date.now() + 250 * 86_400_000)).toBe(true);
  });

  test.each([
    undefined,
    "DNS:kkctl",
    "URI:kkctl://root/x",
    "URI:kkctl://node/a, URI:kkctl://admin/b",
    'URI:"kkctl://node/a\\u002c URI:kkctl://admin/b"',
  ])("with the names %s have no identity", (subjectaltname) => {
    expect(identityOf({ subjectaltname })).toBeUndefined();
  });

  test("are refused for a damaged request or a name that could hold a second identity", async () => {
    await expect(signRequest(authority, "nonsense", node)).rejects.toThrow(/cannot be signed/);
    const request = await createRequest(generateKey());
    await expect(signRequest(authority, request, { role: "node", name: "a, URI:b" })).rejects.toThrow(/name/);
  });

  test("must match their key and CA", async () => {
    expect(() => checkCredentials({ ...coordinator, keyPem: generateKey() }, "these")).toThrow(/another key/);
    const caPem = (await createAuthority("other")).certificatePem;
    expect(() => checkCredentials({ ...coordinator, caPem }, "these")).toThrow(/did not sign/);
  });
});

describe("mutual TLS", () => {
  const server = new grpc.Server();
  let live: LiveCredentials;
  let port: number;

  beforeAll(async () => {
    live = new LiveCredentials(await issueCredentials(authority, node));
    const handlers = new Proxy({}, { get: () => async () => ({}) });
    addService(server, AgentService, handlers, (certificate) => requireRole(certificate, "coordinator"));
    port = await listen(server, "127.0.0.1:0", serverCredentials(live));
  });
  afterAll(() => server.forceShutdown());

  async function call(credentials, expected) {
    const channel = openChannel(`127.0.0.1:${port}`, credentials, expected);
    const explain = (error) => new KkError({ code: "unreachable", message: error.details, remedy: "" });
    return createClient(AgentService, channel, explain)
      .getFacts({})
      .finally(() => channel.close());
  }

  test("checks both identities", async () => {
    await expect(call(coordinator, node)).resolves.toBeDefined();
    await expect(call(coordinator, { role: "node", name: "n2" })).rejects.toThrow(/the peer is node n1/);
    const other = await issueCredentials(authority, { role: "node", name: "n2" });
    await expect(call(other, node)).rejects.toMatchObject({ code: "not-allowed" });
  });

  test("refuses another CA, and a probe names the CA that is there", async () => {
    const stranger = await issueCredentials(await createAuthority("other"), { role: "coordinator", name: "c1" });
    await expect(call({ ...stranger, caPem: coordinator.caPem }, node)).rejects.toMatchObject({ code: "unreachable" });
    const peer = await probePeer({ host: "127.0.0.1", port }, stranger, 10_000);
    expect(peer).toMatchObject({ ours: false, issuer: "made by ops@laptop, today" });
  });

  test("serves a renewed certificate with no restart", async () => {
    live.replace(await issueCredentials(authority, { role: "node", name: "renewed" }));
    await expect(call(coordinator, { role: "node", name: "renewed" })).resolves.toBeDefined();
  });
});
