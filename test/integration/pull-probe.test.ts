import { createServer } from "node:http";
import { create } from "@bufbuild/protobuf";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { createHost } from "../../agent/host/local-host.ts";
import { probeRegistries } from "../../agent/proof/prove.ts";
import { planFromDocument } from "../../compile/load.ts";
import { freshHost } from "../../compile/preview/fresh-host.ts";
import { proveRegistries } from "../../coordinator/assess/proof/index.ts";
import { probeRoute } from "../../coordinator/operations/explain-image.ts";
import { digestOf } from "../../shared/blobs/digest.ts";
import { ProbeRegistriesRequestSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import { parseImageRef } from "../../shared/registry/reference.ts";
import { HOSTS, startUnrulyRegistry, UNRULY_LOGIN } from "../registries/unruly-registry.ts";
import { loopback, tempDir } from "../support/index.ts";

const addresses = Object.fromEntries(HOSTS.map((name) => [name, "127.0.0.1"]));
let registry;

beforeAll(async () => {
  registry = await startUnrulyRegistry(loopback());
});
afterAll(() => registry.close());

async function probe(fields) {
  const request = create(ProbeRegistriesRequestSchema, { network: { addresses }, ...fields });
  const [{ attempts }] = await probeRegistries(request, {
    host: createHost(tempDir()),
    signal: AbortSignal.timeout(100_000),
  });
  return attempts.map(({ cause, endsPull }) => `${cause}${endsPull ? ", the end" : ""}`);
}

const mirrors = (scheme, fields) =>
  HOSTS.slice(0, 2).map((name) => ({
    authority: `${name}:${registry.ports[scheme]}`,
    plainHttp: scheme === "http",
    ...fields,
  }));

async function serve(answer) {
  const { port, close } = await loopback().listen(createServer(answer));
  onTestFinished(close);
  return { authority: `127.0.0.1:${port}`, plainHttp: true };
}

it.each([
  ["names a token service in plain HTTP", { gate: "token service in plain HTTP" }],
  ["has a token service that redirects", { gate: "token service that redirects" }],
  ["redirects a login to plain HTTP", { gate: "basic", quirk: "redirects to plain HTTP" }],
  ["redirects a token to plain HTTP", { gate: "token", quirk: "redirects to plain HTTP", stages: ["layer"] }],
])("stops at a mirror that %s, and keeps the login", async (_, conduct) => {
  await registry.add("app", { "first.test": conduct });
  const route = mirrors("https", { ca: registry.ca, ...UNRULY_LOGIN });
  expect(await probe({ probes: [{ image: "app.test/app:1", route }] })).toEqual(["registry-login-exposed, the end"]);
  expect(registry.strays).toEqual([]);
});

it("gives a plain-HTTP mirror's login to a plain token service on another host", async () => {
  await registry.add("app", { "first.test": { gate: "token" } });
  const probes = [{ image: "app.test/app:1", route: mirrors("http", UNRULY_LOGIN) }];
  expect(await probe({ probes })).toEqual([""]);
  registry.strays.length = 0;
});

it("asks a host of the node's own that may only pull for the content, and not for the tag", async () => {
  await registry.add("app", { "first.test": { quirk: "web page", stages: ["tag"] } });
  await registry.add("cut", { "first.test": { quirk: "short body", stages: ["layer"] } });
  const [first, second] = mirrors("http").map(({ authority }) => `http://${authority}`);
  const text = `server = "${second}"\n[host."${first}"]\ncapabilities = ["pull"]\n`;
  const plannedFiles = { "/etc/containerd/certs.d/app.test/hosts.toml": text };
  const ask = (name) => probe({ probes: [{ image: `app.test/${name}:1`, nodeMayRoute: true }], plannedFiles });
  expect([await ask("app"), await ask("cut")]).toEqual([[""], ["registry-bad-answer, the end"]]);
});

const child = { mediaType: "application/vnd.oci.image.manifest.v1+json", digest: digestOf("other"), size: 5 };
it.each([
  ["attestations", { platform: { os: "unknown", architecture: "unknown" } }, "image-no-platform"],
  [
    "a newer processor's build",
    { ...child, platform: { os: "linux", architecture: "amd64", variant: "v3" } },
    "image-no-platform",
  ],
  ["a child of other content", child, "registry-bad-answer"],
  ["a child with a path for a digest", { ...child, digest: "../../other" }, "registry-bad-answer"],
  ["nothing", null, "registry-bad-answer"],
])("does not take an index of %s for the image", async (_, entry, cause) => {
  const headers = { "content-type": "application/vnd.oci.image.index.v1+json" };
  const host = await serve((_request, response) =>
    response.writeHead(200, headers).end(JSON.stringify({ manifests: [entry] })),
  );
  expect(await probe({ probes: [{ image: "app.test/app:1", route: [host] }] })).toEqual([`${cause}, the end`]);
});

it("sends a node no credentials that its pulls do not use", async () => {
  const nodes = [
    { name: "cp", address: "192.0.2.1", roles: ["control-plane", "worker"] },
    { name: "etcd", address: "192.0.2.2", roles: ["etcd"] },
  ];
  const spec = {
    nodes,
    kubernetes: { version: "v1.34.3", network: { plugin: "none" } },
    offline: true,
    registries: {
      "hub.test": { username: "u", password: "for-pulls" },
      "quay.io": { username: "u", password: "for-exports" },
    },
    mirrors: { "*": ["hub.test"] },
  };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const sent = { cp: "", etcd: "" };
  const agent = async (_, { name }) => ({
    async probeRegistries(request) {
      sent[name] += JSON.stringify(request);
      return { results: [] };
    },
  });
  const resolved = { addresses: new Map(), podSubnets: new Map(), blobs: new Map() };
  await proveRegistries(
    plan.spec.nodes.map((node) => ({ ...freshHost(plan, node, "amd64"), resolved })),
    { agent },
  );
  const explain = (name) => probeRoute({ plan, name, ref: parseImageRef("quay.io/team/app:1") }, { agent });
  await explain("cp");
  await expect(explain("etcd")).rejects.toMatchObject({ code: "usage" });
  expect([sent.cp.includes("for-pulls"), sent.cp.includes("for-exports"), sent.etcd]).toEqual([true, false, ""]);
});
