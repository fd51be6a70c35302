import { connect } from "nats";
import { expect, onTestFinished, test } from "vitest";
import { startLink } from "../coordinator/link.ts";
import { startReplicas } from "../coordinator/replicas.ts";
import { startFleet } from "../coordinator/site.ts";
import { eventually } from "../support/index.ts";

async function leaderOf(stream, { servers, user, password }) {
  const connection = await connect({ servers, user, pass: password });
  const { cluster } = await (await connection.jetstreamManager()).streams.info(stream);
  await connection.close();
  return Number(cluster.leader.slice(1));
}

/** A rollout over five nodes, caught with the second one's answer held up. */
async function midRun(version) {
  const { nats, replicas, stop } = await startReplicas({ version });
  onTestFinished(stop);
  const [leading, surviving] = replicas;
  const fleet = await leading.ask((admin) => startFleet(admin, "prod", 5));
  onTestFinished(fleet.stop);
  const link = await startLink(fleet.nodes[1]);
  onTestFinished(link.close);
  link.holdWhen(() => link.read() === "new");
  const plan = fleet.plan("new", { rollout: { canary: 1, batch: 1 } }, { of: fleet.nodes.with(1, link) });
  const id = await leading.ask((admin) => admin.start("apply", { plan }));
  await eventually(() => link.read() === "new");
  expect(fleet.contents()).toEqual(["new", "new", undefined, undefined, undefined]);
  return { nats, leading, surviving, fleet, link, id };
}

test.each([
  ["2.9", "KKCTL_RUNS"],
  ["2.10", "KKCTL_TASKS"],
  ["newest", "OBJ_kkctl"],
])("on NATS %s, a run outlives its coordinator and the server that leads %s", async (version, stream) => {
  const { nats, leading, surviving, fleet, link, id } = await midRun(version);
  await Promise.all([nats.servers[await leaderOf(stream, nats.options)].kill(), leading.kill()]);
  link.release();
  expect(await surviving.ask((admin) => admin.follow(id))).toMatchObject({ state: "SUCCEEDED", changedNodes: 5 });
  expect(fleet.contents()).toEqual(Array(5).fill("new"));
  expect(await surviving.ask((admin) => admin.apply(fleet.plan("newer")))).toMatchObject({ state: "SUCCEEDED" });
});

test("a run ends though the work queue delivers nothing", async () => {
  const { nats, surviving, link, id } = await midRun("2.10");
  const { servers, user, password } = nats.options;
  const connection = await connect({ servers, user, pass: password });
  await (await connection.jetstreamManager()).consumers.delete("KKCTL_TASKS", "coordinators");
  await connection.close();
  link.release();
  expect(await surviving.ask((admin) => admin.follow(id))).toMatchObject({ state: "SUCCEEDED", changedNodes: 5 });
});

test("a leader that freezes is replaced, and disturbs nothing when it wakes", async () => {
  const { leading, surviving, fleet, link, id } = await midRun("2.9");
  leading.signal("SIGSTOP");
  link.release();
  const ended = await surviving.ask((admin) => admin.follow(id));
  expect(ended).toMatchObject({ state: "SUCCEEDED", changedNodes: 5 });

  leading.signal("SIGCONT");
  await eventually(() => leading.log.some((line) => /stopped leading|a run ended/.test(line)));
  expect(await leading.ask((admin) => admin.follow(id))).toEqual(ended);
  expect((await leading.ask((admin) => admin.nodes("prod"))).map(({ targetRevision }) => targetRevision)).toEqual(
    Array(5).fill(1),
  );
  expect(await leading.ask((admin) => admin.apply(fleet.plan("newer")))).toMatchObject({ state: "SUCCEEDED" });
});
