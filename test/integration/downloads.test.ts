import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";
import { afterAll, afterEach, beforeAll, beforeEach, expect, test, vi } from "vitest";
import { planFromDocument } from "../../compile/load.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { digestOf, hexOf } from "../../shared/blobs/digest.ts";
import { createArtifactSource } from "../../supply/artifact-source.ts";
import { startFaultyProxy } from "../support/faulty-proxy.ts";
import { tempDir } from "../support/index.ts";

const binary = randomBytes(600_000);
const artifact = { key: "publisher.test/v1/tool", checksumKey: "publisher.test/v1/tool.sha256" };
const { signal } = new AbortController();

let files: Record<string, Buffer>;
let requests: { url: string; headers: Record<string, unknown> }[];
let proxy: Awaited<ReturnType<typeof startFaultyProxy>>;
let store: BlobStore;
const server = createServer(({ url, headers }, response) => {
  requests.push({ url, headers });
  if (url.startsWith("/moved/")) return response.writeHead(302, { location: `http://cdn.test${url.slice(6)}` }).end();
  const body = files[url];
  if (!body) return response.writeHead(404).end();
  const start = Number(/\d+/.exec(headers.range ?? "")?.[0] ?? 0);
  const range = start ? { "content-range": `bytes ${start}-${body.length - 1}/${body.length}` } : {};
  response.writeHead(start ? 206 : 200, { ...range, "content-length": body.length - start }).end(body.subarray(start));
});

beforeAll(() => once(server.listen(0, "127.0.0.1"), "listening"));
afterAll(() => server.close());
beforeEach(async () => {
  files = { [`/${artifact.key}`]: binary, [`/${artifact.checksumKey}`]: Buffer.from(hexOf(digestOf(binary))) };
  requests = [];
  store = new BlobStore(tempDir());
  proxy = await startFaultyProxy({ hosts: { "files.test": server.address().port, "cdn.test": server.address().port } });
  for (const [name, value] of Object.entries({ ...proxy.env, no_proxy: "", NO_PROXY: "" })) vi.stubEnv(name, value);
});
afterEach(() => {
  proxy.close();
  vi.unstubAllEnvs();
});

async function obtain(
  spec = {},
  source = createArtifactSource(store, { stallMs: 2000, transfer: () => ({ backOffMs: 5 }) }),
) {
  const nodes = [{ name: "n1", address: "127.0.0.1" }];
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: { nodes, downloads: { baseURL: "http://files.test" }, ...spec },
  });
  return readFile(await source.fetch(artifact, await source.resolve(artifact, plan, signal), plan, signal));
}
const isBinary = ({ url }) => url.pathname.endsWith("/tool");

test("many callers cause one download, and a later coordinator none", async () => {
  const source = createArtifactSource(store);
  for (const got of await Promise.all([1, 2, 3].map(() => obtain({}, source)))) expect(got.equals(binary)).toBe(true);
  await obtain();
  expect(requests.map(({ url }) => url)).toEqual([`/${artifact.checksumKey}`, `/${artifact.key}`]);
});

test("it outlasts each kind of fault, resumes, and waits as long as it is told", async () => {
  proxy.options.fault = (request, nth) => isBinary(request) && ["corrupt", "429", "500", "reset", "stall"][nth];
  expect((await obtain()).equals(binary)).toBe(true);
  const attempts = proxy.seen.filter(isBinary);
  expect(attempts[2].at - attempts[1].at).toBeGreaterThan(950);
  expect(attempts.at(-1).headers.range).toMatch(/^bytes=[1-9]\d+-$/);
});

test("a registry's address is dialled in place of its name", async () => {
  const host = `inside.test:${server.address().port}`;
  await obtain({ downloads: { baseURL: `http://${host}` }, registries: { [host]: { address: "127.0.0.1" } } });
  expect(proxy.seen).toEqual([]);
  expect(requests[0].headers.host).toBe(host);
});

test("a login in the base URL stays with its host, and out of errors", async () => {
  delete files[`/${artifact.key}`];
  const error = await obtain({ downloads: { baseURL: "http://me:s3cret@files.test/moved/" } }).catch(
    (caught) => caught,
  );
  const logins = requests.map(({ headers }) => [headers.host, Boolean(headers.authorization)]);
  expect(new Set(logins.map(String))).toEqual(new Set(["files.test,true", "cdn.test,false"]));
  expect(error.code).toBe("download-failed");
  expect(error.message).toMatch(/http:\/\/files.test\/moved\/publisher.test\/v1\/tool.*404/);
  expect(error.message).not.toContain("s3cret");
});

test("a file that does not match its checksum is refused until the server mends it", async () => {
  const good = files[`/${artifact.checksumKey}`];
  files[`/${artifact.checksumKey}`] = Buffer.from("0".repeat(64));
  await expect(obtain()).rejects.toThrow(/files.test.*expected content with the digest sha256:0{64}/);
  files[`/${artifact.checksumKey}`] = good;
  expect((await obtain()).equals(binary)).toBe(true);
});

test("with a downloads folder, nothing is fetched and the missing file is named", async () => {
  await expect(obtain({ downloads: { folder: "here" } })).rejects.toThrow(`here lacks ${artifact.key}`);
  expect(proxy.seen).toEqual([]);
});
