import { randomBytes } from "node:crypto";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { toChunks } from "../../shared/blobs/chunks.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { FILE, startSite } from "../coordinator/site.ts";

const ONE_BY_ONE = { canary: 1, batch: 1 };
const targets = (nodes) => nodes.map(({ revision, targetRevision }) => `${revision}/${targetRevision}`);

describe.each(["2.9", "2.10", "newest"])("runs on nats-server %s", (version) => {
  let site;
  let admin;
  beforeAll(async () => {
    site = await startSite({ version });
    ({ admin } = await site.coordinator());
  });
  afterAll(() => site?.stop());

  test("an apply changes every node, and the same plan again keeps its revision and has no task", async () => {
    const fleet = await site.fleet(admin, "same", 3);
    expect(await admin.apply(fleet.plan("one"))).toMatchObject({
      problems: [],
      state: "SUCCEEDED",
      revision: 1,
      changedNodes: 3,
    });
    expect(fleet.contents()).toEqual(["one", "one", "one"]);

    const again = await admin.apply(fleet.plan("one"));
    expect(again).toMatchObject({ state: "SUCCEEDED", revision: 1, changedNodes: 0, operator: "ann@desk (admin)" });
    expect((await admin.getRun({ id: again.id })).tasks).toEqual([]);
    expect((await admin.listRuns({ plan: "same" })).runs.map(({ changedNodes }) => changedNodes)).toEqual([0, 3]);
  });

  test("a node that a revision does not change is not behind", async () => {
    const fleet = await site.fleet(admin, "partial", 2);
    await admin.apply(fleet.plan("one"));
    const files = [
      { path: FILE, content: "one" },
      { path: "/etc/extra", content: "x", select: { nodes: ["n2"] } },
    ];
    expect(await admin.apply(fleet.plan("", { files }))).toMatchObject({ revision: 2, changedNodes: 1 });
    expect(targets(await admin.nodes("partial"))).toEqual(["2/2", "2/2"]);
  });

  test("a failed wave is reverted newest first, and later waves never start", async () => {
    const fleet = await site.fleet(admin, "undo", 4);
    await admin.apply(fleet.plan("one"));
    const run = await admin.apply(fleet.failingOn("n3", "two", { rollout: ONE_BY_ONE }));
    expect(run).toMatchObject({ state: "ROLLED_BACK", problems: [{ nodes: ["n3"] }] });
    expect(fleet.contents()).toEqual(["one", "one", "one", "one"]);
    const { tasks } = await admin.getRun({ id: run.id });
    expect(tasks.map(({ phase, node, state }) => `${phase} ${node} ${TaskState[state]}`)).toEqual([
      "change n1 SUCCEEDED",
      "change n2 SUCCEEDED",
      "change n3 FAILED",
      "change n4 SKIPPED",
      "revert n3 SUCCEEDED",
      "revert n2 SUCCEEDED",
      "revert n1 SUCCEEDED",
    ]);
    expect(targets(await admin.nodes("undo"))).toEqual(["1/1", "1/1", "1/1", "1/1"]);
  });

  test("a plan of several megabytes, and a file that is uploaded, reach the nodes", async () => {
    const fleet = await site.fleet(admin, "large", 2);
    const noise = (bytes) => randomBytes(bytes / 2).toString("hex");
    const files = Array.from({ length: 20 }, (_, index) => ({ path: `/etc/large-${index}`, content: noise(120_000) }));
    const upload = Buffer.from(noise(3_000_000));
    const digest = digestOf(upload);
    await admin.putArtifact(toChunks(digest, [upload]));
    const plan = fleet.plan("", { files: [{ path: FILE, source: "big" }, ...files] });
    const run = await admin.apply({ ...plan, provided: { "files/0": { digest, size: BigInt(upload.length) } } });
    expect(run).toMatchObject({ problems: [], state: "SUCCEEDED" });
    expect(fleet.contents().map((content) => digestOf(content))).toEqual([digest, digest]);
    expect(fleet.nodes[1].read("/etc/large-19") === files[19].content).toBe(true);
  });
});
