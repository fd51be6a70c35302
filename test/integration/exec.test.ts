import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { EXECS_KEPT } from "../../coordinator/store/exec-store.ts";
import { openStore } from "../../coordinator/store/store.ts";
import { KkError } from "../../shared/errors.ts";
import { ExecState, RemoteService } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { createClient } from "../../shared/grpc/client.ts";
import { silentLogger } from "../../shared/log.ts";
import { openChannel } from "../../shared/tls/grpc.ts";
import { startSite } from "../coordinator/site.ts";
import { tempDir } from "../support/index.ts";

let site, replicas, fleet;
beforeAll(async () => {
  site = await startSite();
  replicas = [await site.coordinator({ standing: true }), await site.coordinator({ standing: true })];
  fleet = await site.fleet(replicas[0].admin, "prod", 2);
  await replicas[0].admin.apply(fleet.plan("content\n"));
});
afterAll(() => site?.stop());

async function remoteAs(role, { port } = replicas[0]) {
  const channel = openChannel(`127.0.0.1:${port}`, await site.credentialsOf(role), { role: "coordinator" });
  onTestFinished(() => channel.close());
  return createClient(
    RemoteService,
    channel,
    ({ details }) => new KkError({ code: "internal", message: details, remedy: "" }),
  );
}
async function all(stream) {
  const messages = [];
  for await (const message of stream) messages.push(message);
  return messages;
}
const request = (fields = {}) => ({
  argv: ["true"],
  timeoutSeconds: 5,
  parallel: 1,
  requestId: randomUUID(),
  ...fields,
});

test.each(["viewer", "node", "coordinator"])("a %s can neither run, list nor read", async (role) => {
  const remote = await remoteAs(role);
  const calls = [all(remote.exec(request({ all: true }))), remote.listExecs({}), all(remote.streamLog({ node: "n1" }))];
  const codes = await Promise.all(calls.map((call) => call.catch(({ code }) => code)));
  expect(codes).toEqual(calls.map(() => "not-allowed"));
});

test.each([
  [{}, "no node is chosen"],
  [{ nodes: ["n1"], limit: ["n2"] }, "more than one way"],
  [{ nodes: ["n1", "n9"] }, 'no node named "n9"'],
  [{ limit: [""] }, "matches no node"],
  [{ all: true, argv: [""] }, "no program"],
  [{ all: true, argv: ["echo", "x".repeat(70_000)] }, "longer than 64 KiB"],
  [{ all: true, timeoutSeconds: 0 }, "between a second and a day"],
])("a wrong request is refused, and not recorded (%#)", async (fields, message) => {
  const remote = await remoteAs("admin");
  const before = await remote.listExecs({});
  await expect(all(remote.exec(request(fields)))).rejects.toThrow(message);
  expect(await remote.listExecs({})).toEqual(before);
});

test("a confined agent refuses, and one that is down is reported as not having run it", async () => {
  const remote = await remoteAs("admin");
  await fleet.nodes[1].stop();
  onTestFinished(() => fleet.nodes[1].start());
  const mark = join(tempDir("mark"), "ran");
  const [, ...results] = await all(remote.exec(request({ all: true, argv: ["touch", mark] })));
  expect(results.map(({ event }) => event.value)).toMatchObject([
    { node: "n1", state: ExecState.NOT_RUN, problem: { code: "host-unsupported" } },
    { node: "n2", state: ExecState.NOT_RUN, problem: { code: "unreachable" } },
  ]);
  expect(existsSync(mark)).toBe(false);
  await expect(all(remote.streamLog({ node: "n1" }))).rejects.toThrow("--root");
});

test("one request that reaches two replicas at once is taken by only one", async () => {
  const once = request({ nodes: ["n1"] });
  const remotes = await Promise.all(replicas.map((replica) => remoteAs("admin", replica)));
  const ends = await Promise.all(
    remotes.map((remote) =>
      all(remote.exec(once)).then(
        () => "taken",
        ({ code }) => code,
      ),
    ),
  );
  expect(ends.sort()).toEqual(["change-refused", "taken"]);
});

test("the history keeps the newest records, and no others stay in the store", async () => {
  const store = await openStore(site.nats.options, site.stateKey, silentLogger());
  onTestFinished(() => store.close());
  const records = Array.from({ length: EXECS_KEPT + 2 }, (_, index) => ({ id: `e-${index}`, plan: "gone" }));
  for (const record of records) await store.execs.add(record, record.id);
  await store.execs.update(records[0]);
  const kept = records.slice(2).map(({ id }) => id);
  const { execs } = await (await remoteAs("admin")).listExecs({ plan: "gone" });
  expect(execs.map(({ id }) => id)).toEqual(kept.toReversed());
  expect((await store.sealed.bucket.keys("exec")).filter((id) => id.startsWith("e-")).sort()).toEqual(kept.sort());
});
