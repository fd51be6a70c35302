import { randomBytes } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { probeRegistries } from "../../agent/proof/prove.ts";
import { planFromDocument } from "../../compile/load.ts";
import { freshHost } from "../../compile/preview/fresh-host.ts";
import { proveRegistries } from "../../coordinator/assess/proof/index.ts";
import { ProbeRegistriesRequestSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import { startFaultyProxy } from "../support/faulty-proxy.ts";
import { loopback, startRegistry, tempDir } from "../support/index.ts";

let registry;

beforeAll(async () => {
  registry = await startRegistry(loopback());
  await registry.pushImage("team/app:1", { architectures: ["amd64", "arm64"] });
  await registry.pushImage("team/large:1", { files: { large: randomBytes(200_000) } });
  await registry.pushImage("team/arm:1", { architectures: ["arm64"] });
});
afterAll(() => registry.stop());

/** Four nodes prove an image of Docker Hub's. Each has its own proxy, and `last` gives the last one's faults. */
async function prove(last = {}, image = "team/app:1") {
  const names = ["a", "b", "c", "d"];
  const hosts = { "hub.test": registry.port };
  const proxies = await Promise.all(names.map((name) => startFaultyProxy({ hosts, ...(name === "d" && last) })));
  onTestFinished(() => Promise.all(proxies.map((proxy) => proxy.close())));
  const nodes = names.map((name) => ({ name, address: `${name}.test` }));
  const spec = { nodes, offline: true, mirrors: { "docker.io": ["http://hub.test"] }, images: { prepull: [image] } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const resolved = { addresses: new Map(), podSubnets: new Map(), blobs: new Map() };
  const signal = AbortSignal.timeout(60_000);
  const agent = async (_, { name }) => ({
    async probeRegistries(fields) {
      const network = { httpProxy: proxies[names.indexOf(name)].url };
      const request = create(ProbeRegistriesRequestSchema, { ...fields, network });
      return { results: await probeRegistries(request, { host: createHost(tempDir()), signal }) };
    },
  });
  const targets = plan.spec.nodes.map((node) => ({ ...freshHost(plan, node, "amd64"), resolved }));
  const problems = await proveRegistries(targets, { agent, signal });
  const count = (method, kind) =>
    proxies.map(({ seen }) => seen.filter((one) => one.method === method && one.url.pathname.includes(kind)).length);
  const ranges = proxies.map(({ seen }) => {
    const layer = seen.find(({ headers }) => headers.range)?.url.href;
    return seen.filter(({ url }) => url.href === layer).map(({ headers }) => headers.range);
  });
  return { verdict: problems.map(({ code, nodes }) => `${code} ${nodes}`), count, ranges };
}

const when = (test, change) => ({ edit: (request, answer) => test(request) && change(answer) });
const isHead = ({ method }) => method === "HEAD";
const answering = (status) => (answer) => Object.assign(answer, { status });

it("one node reads the manifests, and the others ask for their heads and read the blobs", async () => {
  const { verdict, count } = await prove();
  expect(verdict).toEqual([]);
  expect(count("GET", "/manifests/")).toEqual([2, 0, 0, 0]);
  expect(count("HEAD", "/manifests/")).toEqual([1, 2, 2, 2]);
  expect(count("GET", "/blobs/")).toEqual([2, 2, 2, 2]);
});

it.each([
  ["no digest", ({ headers }) => delete headers["docker-content-digest"], 3],
  ["no pulls left", ({ headers }) => Object.assign(headers, { "ratelimit-remaining": "0;w=21600" }), 2],
  ["a refusal of the method", answering(405), 3],
])("a node whose HEAD shows %s reads the manifests itself", async (_, change, reads) => {
  const { verdict, count } = await prove(when(isHead, change));
  expect([verdict, count("GET", "/manifests/")]).toEqual([[], [2, 0, 0, reads]]);
});

it("a node whose HEAD shows a digest that the host lacks fails, as its pull would", async () => {
  const other = ({ headers }) => Object.assign(headers, { "docker-content-digest": `sha256:${"0".repeat(64)}` });
  expect((await prove(when(isHead, other))).verdict).toEqual(["image-not-found d"]);
});

it("one node reads a large layer to its end, and the others only its start", async () => {
  const { verdict, count, ranges } = await prove({}, "team/large:1");
  expect([verdict, count("GET", "/manifests/")]).toEqual([[], [1, 0, 0, 0]]);
  expect(ranges).toEqual([["bytes=0-65535", undefined], ...Array(3).fill(["bytes=0-65535"])]);
});

it.each([
  ["the tag", /manifests\/1$/],
  ["the platform's manifest", /manifests\/sha256/],
  ["the configuration", /blobs/],
])("a node that cannot get %s fails the proof, though the first could", async (_, path) => {
  const { verdict } = await prove(when(({ url }) => path.test(url.pathname), answering(404)));
  expect(verdict).toEqual(["image-not-found d"]);
});

it("every node is named for an image of another platform", async () => {
  expect((await prove({}, "team/arm:1")).verdict).toEqual(["image-no-platform a,b,c,d"]);
});
