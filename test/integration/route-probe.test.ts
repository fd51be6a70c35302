import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { expect, it, onTestFinished } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { probeRegistries } from "../../agent/proof/prove.ts";
import { ProbeRegistriesRequestSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import { loopback, tempDir } from "../support/index.ts";

/** The cause that each host of the route gave, where each answers with the status that its function gives. */
async function causesOf(...hosts) {
  const route = [];
  for (const statusOf of hosts) {
    const headers = { "docker-distribution-api-version": "registry/2.0" };
    const server = createServer(async (_, response) => response.writeHead(await statusOf(), headers).end());
    const { port, close } = await loopback().listen(server);
    onTestFinished(close);
    route.push({ authority: `127.0.0.1:${port}`, plainHttp: true });
  }
  const request = create(ProbeRegistriesRequestSchema, { probes: [{ route }], socket: "/none" });
  const [{ attempts }] = await probeRegistries(request, {
    host: createHost(tempDir()),
    signal: AbortSignal.timeout(60_000),
  });
  return attempts.map(({ cause }) => cause);
}

it("asks the next mirror while it waits for a silent one, and reports them in order", async () => {
  let asked;
  const secondAsked = new Promise((resolve) => (asked = resolve));
  const causes = await causesOf(
    () => secondAsked.then(() => 429),
    () => asked() ?? 500,
    () => 200,
  );
  expect(causes).toEqual(["registry-rate-limited", "registry-bad-answer", ""]);
});

it("leaves the last host alone while a slow mirror may yet serve", async () => {
  let requests = 0;
  const causes = await causesOf(
    () => sleep(800, 200),
    () => new Promise(() => {}),
    () => ++requests && 200,
  );
  expect([causes, requests]).toEqual([[""], 0]);
});

it.each([429, 502])("asks again after a passing %i, but not for ever", async (status) => {
  let [passing, lasting] = [0, 0];
  const [recovered, failed] = await Promise.all([
    causesOf(() => (++passing <= 2 ? status : 200)),
    causesOf(() => ++lasting && status),
  ]);
  expect([recovered, passing]).toEqual([[""], 3]);
  expect([failed, lasting]).toEqual([[status === 429 ? "registry-rate-limited" : "registry-bad-answer"], 5]);
});

it.each([401, 403, 404, 501])("takes a %i as final", async (status) => {
  let requests = 0;
  await causesOf(() => ++requests && status);
  expect(requests).toBe(1);
});
