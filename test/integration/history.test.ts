import { randomBytes } from "node:crypto";
import { utimes } from "node:fs/promises";
import { create } from "@bufbuild/protobuf";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { pruneCache } from "../../coordinator/blobs/cache.ts";
import { RUNS_KEPT } from "../../coordinator/runs/lease.ts";
import { openStore } from "../../coordinator/store/store.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { PastRunSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { silentLogger } from "../../shared/log.ts";
import { dumpJetStream } from "../coordinator/dump.ts";
import { startSite } from "../coordinator/site.ts";
import { eventually } from "../support/index.ts";

let site;
let admin;
let cacheDir;
beforeAll(async () => {
  site = await startSite();
  ({ admin, cacheDir } = await site.coordinator());
});
afterAll(() => site?.stop());

/** How many stored messages have each of these in their subject, or in the name of their object. */
async function mentions(...texts) {
  const names = (await dumpJetStream(site.nats.options)).map(({ subject }) =>
    subject.startsWith("$O.kkctl.M.") ? Buffer.from(subject.slice(11), "base64url").toString() : subject,
  );
  return texts.map((text) => names.filter((name) => name.includes(text)).length);
}

test("the oldest run and a forgotten plan's revisions are deleted from JetStream", async () => {
  const fleet = await site.fleet(admin, "busy", 1);
  const [first, second] = [await admin.apply(fleet.plan("one")), await admin.apply(fleet.plan("two"))];
  const store = await openStore(site.nats.options, site.stateKey, silentLogger());
  onTestFinished(store.close);
  const filler = (length, automatic) =>
    Array.from({ length }, (_, index) => ({ id: `${automatic}-${index}`, automatic }));
  const history = [...filler(RUNS_KEPT.requested - 2, false), ...filler(RUNS_KEPT.automatic, true)];
  await store.leases.update("busy", (lease) => ({
    ...lease,
    history: [...lease.history, ...history.map((run) => create(PastRunSchema, run))],
  }));
  expect(await mentions(first.id, "revision/busy")).not.toContain(0);

  const reset = await admin.run("reset", { plan: "busy" });
  await eventually(async () => expect(await mentions(first.id, "revision/busy")).toEqual([0, 0]));
  expect((await admin.listRuns({ plan: "busy" })).runs.map(({ id }) => id)).toEqual([reset.id, second.id]);
  expect((await admin.getRun({ id: second.id })).tasks).toHaveLength(1);
});

test("a rollback goes to the last revision that succeeded, as a new one, with apply's refusals", async () => {
  const fleet = await site.fleet(admin, "back", 3);
  const back = (more = {}) => admin.run("rollback", { plan: "back", ...more });
  await admin.apply(fleet.plan("one", {}, { of: fleet.nodes.slice(0, 2) }));
  expect((await back()).problems).toMatchObject([{ code: "not-found" }]);
  await admin.apply(fleet.plan("two"));
  expect((await back({ revision: 7 })).problems).toMatchObject([{ remedy: expect.stringContaining("kept: 1, 2.") }]);
  await admin.apply(fleet.failingOn("n2", "halted", { rollout: { batch: 1, onFailure: "halt" } }));

  const { revision, nodes } = await admin.diff({ rollback: { plan: "back" } });
  expect([revision, nodes.map(({ node }) => node)]).toEqual([2, ["n1", "n2"]]);
  expect(await back()).toMatchObject({ state: "SUCCEEDED", revision: 4, operation: "rollback" });
  expect(fleet.contents()).toEqual(["two", "two", "two"]);

  expect((await back({ revision: 1 })).problems).toMatchObject([
    { code: "change-refused", remedy: expect.stringContaining("--remove-node") },
  ]);
  expect(await back({ revision: 1, options: { removeNodes: ["n3"] } })).toMatchObject({ state: "SUCCEEDED" });
  expect(fleet.contents()).toEqual(["one", "one", undefined]);
});

test("a changed secret is a new revision, and another order of keys is not", async () => {
  const fleet = await site.fleet(admin, "secret", 1);
  const revisionWith = async (ssh) => (await admin.apply(fleet.plan("one", { ssh }))).revision;
  expect(await revisionWith({ user: "ops", password: "first" })).toBe(1);
  expect(await revisionWith({ password: "first", user: "ops" })).toBe(1);
  expect(await revisionWith({ user: "ops", password: "second" })).toBe(2);
});

test("the cache loses what has lain unused, but not what an earlier revision was sent", async () => {
  const fleet = await site.fleet(admin, "cached", 1);
  const cache = new BlobStore(cacheDir);
  const [sent, old, fresh] = await Promise.all(["sent", "old", "fresh"].map((text) => cache.add([Buffer.from(text)])));
  const plan = fleet.plan("", { files: [{ path: "/tool", source: "tool" }] });
  await admin.apply({ ...plan, provided: { "files/0": { digest: sent.digest } } });
  await admin.apply(fleet.plan("two"));
  for (const { digest } of [sent, old]) await utimes(cache.path(digest), 0, 0);
  const store = await openStore(site.nats.options, site.stateKey, silentLogger());
  onTestFinished(store.close);
  await pruneCache(cache, store.plans);
  expect(await cache.missing([sent.digest, old.digest, fresh.digest])).toEqual([old.digest]);
});

test("a replica with another state key does not start", async () => {
  await expect(site.coordinator({ stateKey: randomBytes(32) })).rejects.toMatchObject({ code: "state-unreadable" });
});
