import { afterAll, beforeAll, expect, test } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { readCredentials } from "../../agent/server/identity.ts";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { AccessService } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { CoordinatorService, StartRunRequestSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { RemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { describeCertificate } from "../../shared/tls/credentials.ts";
import { startSite } from "../coordinator/site.ts";

const KEYSTORE = Buffer.from("the keystore of prod");
const digest = digestOf(KEYSTORE);

let site, coordinator, prod, staging, prodRun, limited;

const withKeystore = (fleet) => ({
  ...fleet.plan("", { files: [{ path: "/etc/keystore", source: "keystore" }] }),
  provided: { "files/0": { digest } },
});

beforeAll(async () => {
  site = await startSite();
  coordinator = await site.coordinator();
  const { admin } = coordinator;
  [prod, staging] = await Promise.all([site.fleet(admin, "prod", 1), site.fleet(admin, "staging", 1)]);
  await admin.apply(staging.plan("staging\n"));
  await admin.putArtifact(toChunks(digest, [KEYSTORE]));
  prodRun = await admin.apply(withKeystore(prod));
  limited = await coordinator.as("admin", ["staging"]);
});
afterAll(() => site?.stop());

/** A request of this type that names prod, in whichever way the type can. */
function aboutProd({ field }) {
  if (field.plan) return { plan: field.plan.fieldKind === "message" ? prod.plan("taken\n") : "prod" };
  if (field.operation) return { operation: aboutProd(field.operation.message) };
  return field.id ? { id: prodRun.id } : {};
}

async function outcomeOf(client, { localName, methodKind }, request) {
  const reply = client[localName](methodKind === "client_streaming" ? [] : request);
  const replies = methodKind === "server_streaming" ? reply[Symbol.asyncIterator]() : undefined;
  const outcome = await (replies?.next() ?? reply).catch((error) => error);
  await replies?.return();
  return outcome.code;
}

test("every call about another plan is refused, but for those that name none", async () => {
  const passed = [];
  for (const [client, { methods }] of [
    [limited, CoordinatorService],
    [limited.access, AccessService],
    [limited.remote, RemoteService],
  ]) {
    for (const method of methods) {
      if ((await outcomeOf(client, method, aboutProd(method.input))) !== "not-allowed") passed.push(method.localName);
    }
  }
  expect(passed).toEqual(["findMissingArtifacts", "putArtifact", "retireAgent"]);
});

test("every operation on another plan is refused, also as an approved one, and so is the diff of its rollback", async () => {
  const operationsOf = ({ oneofs: [{ fields }] }) =>
    fields.flatMap(({ localName, message }) =>
      localName === "approved"
        ? operationsOf(message).map((operation) => ({ case: localName, value: { review: {}, operation } }))
        : [{ case: localName, value: aboutProd(message) }],
    );
  for (const operation of operationsOf(StartRunRequestSchema)) {
    await expect(limited.startRun({ operation }), operation.case).rejects.toMatchObject({ code: "not-allowed" });
  }
  const diff = limited.diff({ plan: staging.plan("staging\n"), rollback: { plan: "prod" } });
  await expect(diff).rejects.toMatchObject({ code: "not-allowed" });
  expect((await coordinator.admin.listRuns({ plan: "prod" })).runs).toHaveLength(1);
});

test("listings, streams, the newest run and the only plan are the caller's own", async () => {
  const viewer = await coordinator.as("viewer", ["staging"]);
  const updates = viewer.watchStatus({})[Symbol.asyncIterator]();
  const seen = [
    await viewer.listRuns({}),
    await viewer.getRun({}),
    await viewer.follow(""),
    await viewer.getStatus({}),
    await updates.next(),
    await limited.getPlan({}),
    await limited.access.listAgents({}),
  ];
  expect(await limited.apply(staging.plan("staging, later\n"))).toMatchObject({ state: "SUCCEEDED" });
  seen.push(await updates.next());
  await updates.return();
  for (const answer of seen.map((one) => JSON.stringify(one, (_, value) => (typeof value === "bigint" ? 0 : value)))) {
    expect(answer).toContain("staging");
    expect(answer).not.toContain("prod");
  }
  const early = await coordinator.as("viewer", ["next"]);
  const { problems } = await early.getStatus({ plan: "next" }).catch((error) => error);
  expect(problems).toMatchObject([{ code: "not-found", remedy: expect.not.stringContaining("prod") }]);
});

test("a plan cannot take another's node, even one that is only enrolled, or put a bastion before it", async () => {
  const spare = await site.fleet(coordinator.admin, "other", 1);
  for (const [node] of [prod.nodes, spare.nodes]) {
    const plan = staging.plan("taken\n", {}, { of: [...staging.nodes, { ...node, name: "n2" }] });
    expect(await limited.apply(plan)).toMatchObject({ state: "FAILED", problems: [{ code: "agent-foreign" }] });
    expect((await limited.diff({ plan })).problems).toMatchObject([{ code: "agent-foreign" }]);
    expect(node.read()).toBeUndefined();
  }
  const targets = [{ name: "n1", host: "127.0.0.1", port: prod.nodes[0].port }];
  const jumps = [{ host: "127.0.0.1", port: staging.nodes[0].port, password: "unused", targets }];
  await expect(limited.access.setJumps({ plan: "staging", jumps })).rejects.toMatchObject({ code: "not-allowed" });
  const { certificatePem } = await readCredentials(createHost(prod.nodes[0].root));
  const id = describeCertificate(certificatePem).identity.name;
  await expect(limited.access.retireAgent({ id })).rejects.toMatchObject({ code: "not-allowed" });
});

test("another plan's file cannot be found or had by its digest, only by uploading it", async () => {
  expect((await coordinator.admin.findMissingArtifacts({ digests: [digest] })).digests).toEqual([]);
  expect((await limited.findMissingArtifacts({ digests: [digest] })).digests).toEqual([digest]);
  await expect(limited.apply(withKeystore(staging))).rejects.toMatchObject({ code: "not-allowed" });
  await limited.putArtifact(toChunks(digest, [KEYSTORE]));
  await limited.apply(withKeystore(staging));
  expect(staging.contents("/etc/keystore")).toEqual([KEYSTORE.toString()]);
});
