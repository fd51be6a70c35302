import { createServer } from "node:http";
import { create } from "@bufbuild/protobuf";
import { expect, it, onTestFinished } from "vitest";
import { RegistryEndpointSchema } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { RegistryClient } from "../../shared/registry/client.ts";
import { parseChallenge } from "../../shared/registry/login.ts";
import { loopback } from "../support/index.ts";

async function serve(answer) {
  const seen = [];
  const server = createServer(async (request, response) => {
    const body = Buffer.concat(await request.toArray()).toString();
    seen.push({ method: request.method, url: request.url, authorization: request.headers.authorization, body });
    answer(request, response);
  });
  const { port, close } = await loopback().listen(server);
  onTestFinished(close);
  return { seen, authority: `127.0.0.1:${port}` };
}

function clientOf({ authority }, fields, options) {
  const client = new RegistryClient(create(RegistryEndpointSchema, { authority, plainHttp: true, ...fields }), options);
  onTestFinished(() => client.close());
  return client;
}

const login = { username: "u", password: "p" };
const challenge = (response, value) => response.writeHead(401, { "www-authenticate": value }).end();

it("reads a scope with a comma in it", () => {
  const header = 'Basic realm="x", Bearer realm="https://a.test/t",service=s,scope="repository:a/b:pull,push"';
  expect(parseChallenge(header)).toEqual({
    realm: new URL("https://a.test/t"),
    service: "s",
    scopes: ["repository:a/b:pull,push"],
  });
});

it("does not answer the challenge of a host that it was redirected to", async () => {
  const storage = await serve((_, response) => challenge(response, 'Basic realm="storage"'));
  const registry = await serve(({ headers }, response) =>
    headers.authorization
      ? response.writeHead(307, { location: `http://${storage.authority}/blob` }).end()
      : challenge(response, "Basic"),
  );
  const client = clientOf(registry, login);
  for (const _ of [1, 2]) expect((await client.request("a", { path: "blobs/x" })).status).toBe(401);
  expect(storage.seen.map(({ authorization }) => authorization)).toEqual([undefined, undefined]);
});

it("shares a token, and gets another once the registry refuses it", async () => {
  let valid = 1;
  const tokens = await serve((_, response) => response.end(JSON.stringify({ access_token: `t${tokens.seen.length}` })));
  const registry = await serve(({ headers }, response) =>
    headers.authorization === `Bearer t${valid}`
      ? response.end()
      : challenge(response, `Bearer realm="http://${tokens.authority}/"`),
  );
  const client = clientOf(registry, { identityToken: "refresh", prefix: "hub" });
  const statuses = () =>
    Promise.all([1, 2, 3].map(async () => (await client.request("a", { path: "manifests/1" })).status));
  expect(await statuses()).toEqual([200, 200, 200]);
  valid = 2;
  expect(await statuses()).toEqual([200, 200, 200]);
  const asked = { grant_type: "refresh_token", refresh_token: "refresh", scope: "repository:hub/a:pull" };
  expect(tokens.seen.map(({ body }) => Object.fromEntries(new URLSearchParams(body)))).toMatchObject([asked, asked]);
});

it("sends no write through a read-only client", async () => {
  const registry = await serve((_, response) => response.end());
  await expect(clientOf(registry, {}, { readOnly: true }).request("a", { path: "x", method: "PUT" })).rejects.toThrow(
    "only read",
  );
  expect(registry.seen).toEqual([]);
});

it("gives a plain-HTTP registry's login to a plain token service on another host", async () => {
  const tokens = await serve((_request, response) => response.end('{"token": "t"}'));
  const realm = `http://${tokens.authority.replace("127.0.0.1", "tokens.test")}/`;
  const registry = await serve((_request, response) => challenge(response, `Bearer realm="${realm}"`));
  const client = clientOf(registry, login, { addresses: { "tokens.test": "127.0.0.1" } });
  await Promise.allSettled([client.request("a", { path: "manifests/1" })]);
  expect(tokens.seen.map(({ authorization }) => authorization)).toEqual(["Basic dTpw"]);
});
