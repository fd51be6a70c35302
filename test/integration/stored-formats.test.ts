import { createPublicKey } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { loadCredentials } from "../../agent/server/identity.ts";
import { loadPlan } from "../../compile/load.ts";
import { RunProgress } from "../../coordinator/runs/run-progress.ts";
import { openStore } from "../../coordinator/store/store.ts";
import { RunState, TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { SightingsSchema, Tenure } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { silentLogger } from "../../shared/log.ts";
import { describeCertificate } from "../../shared/tls/credentials.ts";
import { verifyBundle } from "../../supply/bundle/format/read.ts";
import { loadJetStream } from "../coordinator/dump.ts";
import { startNats } from "../coordinator/nats.ts";
import { fixturePath, releasesOf } from "../support/fixtures.ts";

test.each(releasesOf("plans"))("the plans in %s are valid", (release) => {
  const names = readdirSync(fixturePath(release));
  expect(names).toContain("starter.yaml");
  for (const name of names) {
    expect(loadPlan(readFileSync(fixturePath(`${release}/${name}`)), name).spec.nodes).not.toEqual([]);
  }
});

// The first release saved no identity.
test.each(releasesOf("agent").slice(1))("the identity in %s is that of its node", async (release) => {
  const { certificatePem } = await loadCredentials(createHost(fixturePath(release)));
  expect(describeCertificate(certificatePem).identity).toMatchObject({ role: "node", name: "n1" });
});

test.each(releasesOf("bundle"))("%s is whole, and has its signature and its image", async (release) => {
  const keys = [createPublicKey(readFileSync(fixturePath(`${release}/signer.pub`)))];
  const { manifest } = await verifyBundle(fixturePath(`${release}/site.tar`), { keys });
  expect(manifest.images).toMatchObject([
    { source: "registry.example.test/team/app:1", architectures: ["amd64", "arm64"] },
  ]);
});

// It opens the store alone: a coordinator would carry on the run, and dial ports that are no longer the fixture's.
test.each(releasesOf("coordinator"))(
  "the JetStream records of %s can be read, a run in flight included",
  async (release) => {
    const { stateKey, messages } = JSON.parse(readFileSync(fixturePath(`${release}/jetstream.json`), "utf8"));
    const nats = await startNats();
    onTestFinished(nats.stop);
    const store = await openStore(nats.options, Buffer.from(stateKey, "base64"), silentLogger());
    onTestFinished(store.close);
    await loadJetStream(nats.options, messages);

    const [record] = await store.plans.list();
    const { plan, settled } = await store.plans.stored(record);
    expect([record.head, plan.spec.files[0].content, settled.spec.files[0].content]).toEqual([3, "three", "one"]);
    const enrolments = await store.nodes.read();
    expect(enrolments.get(enrolments.idOf("fixture", "n2")).tenure).toBe(Tenure.HELD);
    expect(Object.keys((await store.large.get("sightings/fixture", SightingsSchema)).nodes).sort()).toEqual([
      "n1",
      "n2",
    ]);

    const lease = await store.leases.get("fixture");
    const summaries = await Promise.all(lease.history.map(({ id }) => store.runs.summary(id)));
    expect(summaries.map(({ state }) => RunState[state])).toEqual(["SUCCEEDED", "ROLLED_BACK", "RUNNING"]);
    expect((await store.runs.order(lease.run)).kind.value.operation.case).toBe("apply");
    const progress = new RunProgress();
    for await (const { entries } of store.runs.read(lease.run, 0)) {
      for (const entry of entries)
        progress.apply(entry, entry.kind.value.work ? await store.runs.work(entry.kind.value.work) : undefined);
    }
    expect([...progress.tasks.values()].map(({ state }) => TaskState[state])).toEqual(["SUCCEEDED", "RUNNING"]);
  },
);
