import { once } from "node:events";
import { existsSync, readdirSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, expect, test } from "vitest";
import { sendFile } from "../lab/services/files.ts";
import { imageBuilder, imagePlan, kkctlJson } from "../support/bundles.ts";
import { FAULTS, seededFaults, startFaultyProxy } from "../support/faulty-proxy.ts";
import { describeLab, kkctlEnv, loopback, spawnKkctl, startRegistry, tempDir } from "../support/index.ts";

const login = { username: "robot$ci", password: 'pa"ss\\word' };
const SOURCES = {
  "open.test": {},
  "basic.test": { login },
  "token.test": { login, token: true },
  "moved.test": { login },
};
const registries = [];
const digests = [];
let plan, proxy, cdn;

beforeAll(async () => {
  const hosts = {};
  for (const [name, options] of Object.entries(SOURCES)) {
    registries.push(await startRegistry(loopback(), options));
    hosts[name] = registries.at(-1).port;
  }
  const build = imageBuilder();
  const extra = [];
  let folder;
  for (let index = 0; index < 35; index++) {
    const image = await build({ attested: index % 7 === 0, bytes: 100_000 });
    await registries[index % 4].addImage(`team/app${index}:1`, image);
    extra.push(`${Object.keys(SOURCES)[index % 4]}/team/app${index}:1`);
    digests.push(image.digest);
    folder = image.folder;
  }
  cdn = createServer((request, response) => void sendFile(folder, request, response));
  await once(cdn.listen(0, "127.0.0.1"), "listening");
  hosts["cdn.test"] = cdn.address().port;

  // One registry sends its blobs from another host, and the token service is behind the proxy too.
  const edit = ({ url }, answer) => {
    const hex = /\/blobs\/sha256:(\w+)/.exec(url.pathname)?.[1];
    if (url.hostname === "moved.test" && hex && answer.status < 300) {
      Object.assign(answer, { status: 307, headers: { location: `http://cdn.test/${hex}` }, body: Buffer.alloc(0) });
    }
    answer.headers["www-authenticate"] &&= answer.headers["www-authenticate"].replace(
      /127\.0\.0\.1:(\d+)/,
      (_, port) => {
        hosts["tokens.test"] = Number(port);
        return "tokens.test";
      },
    );
  };
  proxy = await startFaultyProxy({ hosts, edit });
  const settings = Object.entries(SOURCES).map(([name, { login }]) => [name, { plainHTTP: true, ...login }]);
  plan = await imagePlan({ registries: Object.fromEntries(settings), images: { extra } });
});
afterAll(async () => {
  proxy?.close();
  cdn?.close();
  await Promise.all(registries.map((registry) => registry.stop()));
});

const exportArgs = (out) => ["bundle", "export", plan, "--images-only", "--arch", "amd64,arm64", "--out", out];

test("35 images arrive whole through a proxy that fails 30% of requests", async () => {
  const out = join(tempDir(), "site.tar");
  proxy.options.fault = seededFaults(1, 0.3);
  await kkctlJson([...exportArgs(out), "--stall-timeout", "1", "--parallel", "32"], { env: proxy.env });
  const { bundle } = await kkctlJson(["bundle", "verify", out]);
  expect(bundle.images.map(({ digest }) => digest)).toEqual(digests);

  const { seen } = proxy;
  expect(seen.filter(({ fault }) => fault).length / seen.length).toBeGreaterThan(0.25);
  expect(new Set(seen.flatMap(({ fault }) => fault ?? []))).toEqual(new Set(FAULTS));
  expect(seen.some(({ headers }) => headers.range)).toBe(true);
  expect(seen.some(({ url, fault }) => url.hostname === "tokens.test" && fault)).toBe(true);
  expect(new Set(seen.map(({ method }) => method))).toEqual(new Set(["GET", "HEAD"]));
  const redirected = seen.filter(({ url }) => url.hostname === "cdn.test");
  expect(redirected.length).toBeGreaterThan(0);
  expect(redirected.filter(({ headers }) => headers.authorization)).toEqual([]);
});

test("killed again and again, an export fetches no finished blob twice", async () => {
  const [home, out] = [tempDir(), join(tempDir(), "site.tar")];
  const options = { home, env: { ...proxy.env, DOCKER_CONFIG: "/nonexistent" } };
  const refetched = [];
  const watch = (onRequest) => (request) => {
    const hex = /sha256:(\w+)/.exec(request.url.pathname)?.[1];
    if (hex && existsSync(join(home, "cache/sha256", hex))) refetched.push(request.url.pathname);
    if (hex) onRequest();
  };
  for (const killAt of [5, 50, 70, 80]) {
    const { child } = await spawnKkctl(exportArgs(out), options);
    let requests = 0;
    proxy.options.fault = watch(() => ++requests === killAt && child.kill("SIGKILL"));
    expect((await child).signal).toBe("SIGKILL");
    expect(existsSync(out)).toBe(false);
  }
  expect(readdirSync(join(home, "cache/sha256")).length).toBeGreaterThan(100);
  proxy.options.fault = watch(() => {});
  await kkctlJson(exportArgs(out), options);
  expect(refetched).toEqual([]);
  await kkctlJson(["bundle", "verify", out]);
});

describeLab("a full local disk", () => {
  test.each(["the cache", "the bundle"])("under %s is reported as that", async (where) => {
    proxy.options.fault = undefined;
    const [small, roomy] = [tempDir(), tempDir()];
    const [home, out] = where === "the cache" ? [small, join(roomy, "site.tar")] : [roomy, join(small, "site.tar")];
    const kkctl = [
      process.execPath,
      join(import.meta.dirname, "../../dist/kkctl.mjs"),
      ...exportArgs(out),
      "-o",
      "json",
    ];
    const script = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"';
    const env = await kkctlEnv({ home, env: { ...proxy.env, DOCKER_CONFIG: "/nonexistent" } });
    const { exitCode, stdout } = await execa("unshare", ["--mount", "sh", "-c", script, small, ...kkctl], {
      env,
      reject: false,
    });
    expect(JSON.parse(stdout).problems).toMatchObject([{ code: "disk-full", message: expect.stringContaining(small) }]);
    expect(exitCode).toBe(1);
  });
});
