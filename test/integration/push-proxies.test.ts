import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer, request as forward } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { imagePlan, kkctlJson, skopeoDigest } from "../support/bundles.ts";
import { createAuthority, loopback, startRegistry, tempDir } from "../support/index.ts";

const MIB = 1024 * 1024;
let source, digest, authority, tls;

beforeAll(async () => {
  source = await startRegistry(loopback());
  digest = await source.pushImage("team/app:1", { files: { large: randomBytes(3 * MIB) } });
  authority = await createAuthority(tempDir("ca"));
  const { cert, key } = await authority.issue(["127.0.0.1"]);
  tls = { cert: readFileSync(cert), key: readFileSync(key) };
});
afterAll(() => source.stop());

async function listen(server) {
  const { port, close } = await loopback().listen(server);
  onTestFinished(close);
  return `127.0.0.1:${port}`;
}

/** Copies the image to an empty registry behind an HTTPS proxy. `intercept` is true if it has answered by itself. */
async function copyThrough({ intercept = () => false, headers = {}, login, status = 0 }) {
  const behind = await startRegistry(loopback());
  onTestFinished(() => behind.stop());
  const host = await listen(
    createTlsServer(tls, (request, response) => {
      if (intercept(request, response)) return;
      const options = { method: request.method, headers: { ...request.headers, ...headers } };
      const onward = forward(`${behind.url}${request.url}`, options, (answer) =>
        answer.pipe(response.writeHead(answer.statusCode, answer.headers)),
      );
      request.pipe(onward.on("error", () => response.destroy()));
    }),
  );
  const plan = await imagePlan({
    registries: { [source.host]: { plainHTTP: true }, [host]: { ca: { file: authority.cert }, ...login } },
    images: { registry: host, prepull: [`${source.host}/team/app:1`] },
  });
  const result = await kkctlJson(["images", "copy", plan], { status });
  return { ...result, stored: () => skopeoDigest(`docker://${result.images[0].ref.replace(host, behind.host)}`) };
}

const headers = { "x-forwarded-proto": "https" };
const above = (limit, refuse) => (request, response) =>
  Number(request.headers["content-length"]) > limit && Boolean(refuse(response));
const tooLarge = (response) => response.writeHead(413, { connection: "close" }).end("<html>Too large</html>");

it("uploads in chunks through a proxy that takes no more than 1 MB at once", async () => {
  const { stored } = await copyThrough({ headers, intercept: above(1_000_000, tooLarge) });
  expect(await stored()).toBe(digest);
});

it("hears that refusal from a proxy that hangs up on a client which is still sending", async () => {
  const hangUp = (response) => {
    let received = 0;
    response.req.on("data", ({ length }) => {
      received += length;
      if (received > 1000) response.destroy();
    });
    return setTimeout(() => response.destroyed || tooLarge(response), 100);
  };
  const { stored } = await copyThrough({ headers, intercept: above(1_000_000, hangUp) });
  expect(await stored()).toBe(digest);
});

it("names the limit of a proxy that takes no useful size", async () => {
  const { problems } = await copyThrough({ headers, intercept: above(10_000, tooLarge), status: 1 });
  expect(problems).toMatchObject([{ code: "push-failed", message: expect.stringMatching(/413.*\d+ KiB/) }]);
  expect(problems[0].remedy).toContain("client_max_body_size");
  expect(problems[0].remedy).not.toContain("plainHTTP");
});

it("keeps an upload on HTTPS when the registry behind the proxy names http://", async () => {
  const inClear = [];
  const plain = await listen(createServer((request, response) => inClear.push(request.url) && response.end()));
  for (const forwarded of [{}, { "x-forwarded-host": plain }]) {
    const { stored } = await copyThrough({ headers: forwarded, intercept: above(1_000_000, tooLarge) });
    expect(await stored()).toBe(digest);
  }
  expect(inClear).toEqual([]);
});

it.each([
  ["password", { username: "robot", password: "w0rd-of-the-push" }],
  ["identity token", { identityToken: "w0rd-of-the-push" }],
])("keeps its %s from a token service in plain HTTP", async (_, login) => {
  const inClear = [];
  const plain = await listen(createServer((request, response) => inClear.push(request.url) && response.end("{}")));
  const intercept = (_request, response) =>
    Boolean(response.writeHead(401, { "www-authenticate": `Bearer realm="http://${plain}/token"` }).end());
  const { problems } = await copyThrough({ intercept, login, status: 1 });
  expect(problems).toMatchObject([{ message: expect.stringContaining(`http://${plain}/token`) }]);
  expect(problems[0].remedy).toContain("https://");
  expect(inClear).toEqual([]);
});
