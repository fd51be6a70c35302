import { existsSync } from "node:fs";
import { mkdir, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { imageBuilder, imagePlan, kkctlJson, skopeoDigest } from "../support/bundles.ts";
import { startFaultyProxy } from "../support/faulty-proxy.ts";
import { startHarbor } from "../support/harbor.ts";
import { freePort, loopback, startRegistry, tempDir } from "../support/index.ts";

const login = { username: "robot$ci", password: 'pa"ss\\word' };
const build = imageBuilder();
const dir = tempDir();
const [home, bundle] = [join(dir, "home"), join(dir, "site.tar")];
let source, target, images, spec;

beforeAll(async () => {
  [source, target] = await Promise.all([
    startRegistry(loopback(), { login, token: true }),
    startRegistry(loopback(), { login }),
  ]);
  images = {
    "team/app:1": await build(),
    "team/wide:1": await build({ arches: ["amd64", "arm64", "s390x"], attested: true }),
    "team/pinned:1": await build({ arches: ["amd64", "arm64", "s390x"], attested: true }),
    "pause:1": await build({ arches: ["amd64"], index: false }),
    "team/later:1": await build(),
  };
  for (const [name, image] of Object.entries(images)) await source.addImage(name, image);
  const names = ["team/app:1", "team/wide:1", `team/pinned:1@${images["team/pinned:1"].digest}`, "pause:1"];
  spec = {
    bundle: { architectures: ["amd64", "arm64"] },
    registries: {
      [source.host]: { plainHTTP: true, ...login },
      [target.host]: { plainHTTP: true, username: login.username, password: { env: "INSIDE_PASSWORD" } },
    },
    images: { registry: `${target.host}/site`, extra: names.map((name) => `${source.host}/${name}`) },
  };
});
afterAll(() => Promise.all([source.stop(), target.stop()]));

const inside = { INSIDE_PASSWORD: login.password };
const pushedDigest = (name) =>
  skopeoDigest(`docker://${target.host}/${name}`, `--creds=${login.username}:${login.password}`);
const exportImages = async (plan, out, flags = [], options = {}) =>
  kkctlJson(["bundle", "export", await imagePlan(plan), "--images-only", "--out", out, ...flags], { home, ...options });

describe("export", () => {
  test("passes over what exists only inside, and needs none of its secrets", async () => {
    const [mirror, proxy] = [`127.0.0.1:${await freePort()}`, `http://127.0.0.1:${await freePort()}`];
    const plan = { ...spec, offline: true, mirrors: { "*": [`http://${mirror}`] }, proxy: { http: proxy } };
    await execa("openssl", ["genpkey", "-algorithm", "ed25519", "-out", join(dir, "key")]);
    await execa("openssl", ["pkey", "-in", join(dir, "key"), "-pubout", "-out", join(dir, "key.pub")]);
    const { bundle: written, problems, stderr } = await exportImages(plan, bundle, ["--sign", join(dir, "key")]);
    expect(stderr).toContain(`passing over the mirror ${mirror}`);
    expect(stderr).toContain("passing over the plan's proxy");
    expect(written.images.map(({ digest }) => digest)).toEqual(
      Object.values(images)
        .slice(0, 4)
        .map(({ digest }) => digest),
    );
    expect(problems).toMatchObject([
      { severity: "warning", message: expect.stringContaining("pause:1 has no image for linux/arm64") },
    ]);
    expect(JSON.stringify(written)).not.toContain("robot");
  });

  test("verify and openssl both accept the signature", async () => {
    expect(await kkctlJson(["bundle", "verify", bundle, "--key", join(dir, "key.pub")])).toMatchObject({
      signatureChecked: true,
    });
    await execa("tar", ["-xf", bundle, "bundle.json", "bundle.json.sig"], { cwd: dir });
    const args = [
      "-verify",
      "-pubin",
      "-inkey",
      "key.pub",
      "-rawin",
      "-in",
      "bundle.json",
      "-sigfile",
      "bundle.json.sig",
    ];
    expect((await execa("openssl", ["pkeyutl", ...args], { cwd: dir })).stdout).toContain("Verified Successfully");
  });

  test("skopeo reads the layout, with digests unchanged and every platform of a pinned index", async () => {
    await mkdir(join(dir, "layout"));
    await execa("tar", ["-xf", bundle, "-C", join(dir, "layout")]);
    const inLayout = (name) => `oci:${join(dir, "layout")}:${source.host}/${name}`;
    expect(await skopeoDigest(inLayout("team/wide:1"))).toBe(images["team/wide:1"].digest);
    const copy = (...args) =>
      execa("skopeo", ["--insecure-policy", "copy", "--preserve-digests", ...args, `dir:${tempDir()}`]);
    await copy("--override-arch=arm64", inLayout("team/wide:1"));
    await copy("--all", inLayout(`team/pinned:1@${images["team/pinned:1"].digest}`));
    const carried = images["team/wide:1"].manifests.map(({ digest }) =>
      existsSync(join(dir, "layout/blobs", digest.replace(":", "/"))),
    );
    expect(carried).toEqual([true, true, true, false, true, true, false]);
  });

  test("lists every image that fails, exits 1 and writes nothing", async () => {
    const down = `127.0.0.1:${await freePort()}`;
    const extra = [
      `${source.host}/team/app:1`,
      `${source.host}/team/app:missing`,
      `${down}/a/b:1`,
      `${source.host}/pause:1`,
    ];
    const out = join(dir, "failed.tar");
    const { problems } = await exportImages({ ...spec, images: { extra } }, out, ["--arch", "arm64"], { status: 1 });
    expect(problems.map(({ source }) => source.field).sort()).toEqual(
      [1, 2, 3].map((index) => `spec.images.extra[${index}]`),
    );
    expect([out, `${out}.partial`].filter(existsSync)).toEqual([]);
  });

  test("takes a login from Docker's configuration, and fetches no cached blob", async () => {
    const auth = Buffer.from(`${login.username}:${login.password}`).toString("base64");
    await writeFile(join(dir, "config.json"), JSON.stringify({ auths: { [`http://${source.host}/v2/`]: { auth } } }));
    await source.clearRequests();
    const plan = { ...spec, registries: { [source.host]: { plainHTTP: true } } };
    await exportImages(plan, join(dir, "again.tar"), [], { env: { DOCKER_CONFIG: dir } });
    expect(new Set((await source.requests()).map(({ method }) => method))).toEqual(new Set(["HEAD"]));
  });
});

describe("push", () => {
  test("a refused login fails the command", async () => {
    const { problems } = await kkctlJson(["bundle", "push", bundle, "--plan", await imagePlan(spec)], {
      env: { INSIDE_PASSWORD: "wrong" },
      status: 1,
    });
    expect(problems).toMatchObject([{ code: "push-failed", message: expect.stringContaining("401") }]);
  });

  test("gives the names that nodes pull and the same digests, and sends a shared layer once", async () => {
    const { blobs, images: pushed } = await kkctlJson(["bundle", "push", bundle, "--plan", await imagePlan(spec)], {
      env: inside,
    });
    const pinned = images["team/pinned:1"];
    expect(await pushedDigest("site/team/app:1")).toBe(images["team/app:1"].digest);
    expect(await pushedDigest("site/kubernetes/pause:1")).toBe(images["pause:1"].digest);
    expect(await pushedDigest("site/team/pinned:1")).toBe(pinned.digest);
    for (const { digest } of pinned.manifests) expect(await pushedDigest(`site/team/pinned@${digest}`)).toBe(digest);
    // An index that lost a platform is another index, over the same manifests.
    const wide = images["team/wide:1"];
    expect(pushed[1]).toMatchObject({ sourceDigest: wide.digest, digest: await pushedDigest("site/team/wide:1") });
    expect(await pushedDigest(`site/team/wide@${wide.manifests[2].digest}`)).toBe(wide.manifests[2].digest);
    expect(blobs.mounted).toBe(5);
  });

  test("a second push, from what the bundle remembers of the plan, writes nothing", async () => {
    await writeFile(join(dir, "config.json"), JSON.stringify({ auths: { [target.host]: login } }));
    await target.clearRequests();
    const { images: pushed } = await kkctlJson(["bundle", "push", bundle], { env: { DOCKER_CONFIG: dir } });
    expect(pushed.map(({ present }) => present)).toEqual([true, true, true, true]);
    expect((await target.requests()).filter(({ method }) => !["GET", "HEAD"].includes(method))).toEqual([]);
  });

  test("a bundle of what is new names its base, and needs it only where the registry lacks it", async () => {
    const grown = { ...spec, images: { ...spec.images, extra: [...spec.images.extra, `${source.host}/team/later:1`] } };
    const delta = join(dir, "delta.tar");
    const { bundle: written } = await exportImages(grown, delta, ["--since", bundle], { home: tempDir() });
    expect(written.base).toMatchObject({
      file: "site.tar",
      id: (await kkctlJson(["bundle", "inspect", bundle])).bundle.id,
    });
    expect((await stat(delta)).size).toBeLessThan((await stat(bundle)).size / 2);

    const push = async (files, flags, status) =>
      kkctlJson(["bundle", "push", ...files, "--plan", await imagePlan(grown), ...flags], { env: inside, status });
    expect((await push([delta], [], 0)).blobs).toMatchObject({ uploaded: 4, mounted: 2 });
    expect((await push([delta], ["--to", `${target.host}/empty`], 2)).problems[0].code).toBe("bundle-incomplete");
    await push([delta, bundle], ["--to", `${target.host}/empty`], 0);
    expect(await pushedDigest("empty/team/later:1")).toBe(images["team/later:1"].digest);
  });

  test("an upload that ends in a 500 is looked for, and sent again only if it was lost", async () => {
    const isUpload = ({ method, url }) => method === "PUT" && url.pathname.includes("/blobs/");
    const [lost, arrived] = images["team/app:1"].blobs.filter(({ size }) => size > 10_000).map(({ digest }) => digest);
    const puts = (digest) =>
      proxy.seen.filter((request) => isUpload(request) && request.url.searchParams.get("digest") === digest);
    const proxy = await startFaultyProxy({
      hosts: { "hub.test": target.port },
      fault: (request) =>
        isUpload(request) && request.url.searchParams.get("digest") === lost && puts(lost).length === 0
          ? "500"
          : undefined,
      edit: (request, answer) => puts(arrived).includes(request) && Object.assign(answer, { status: 500 }),
    });
    const plan = await imagePlan({
      registries: { "hub.test": { plainHTTP: true, ...login } },
      images: { registry: "hub.test/flaky" },
    });
    await kkctlJson(["bundle", "push", bundle, "--plan", plan], { env: proxy.env }).finally(proxy.close);
    expect([puts(lost).length, puts(arrived).length]).toEqual([2, 1]);
  });

  test("missing Harbor projects are created, or all named at once", async () => {
    const open = await startRegistry(loopback());
    const harbor = await startHarbor(open.port);
    const push = async (username, status) => {
      const registries = { [harbor.host]: { plainHTTP: true, username, password: "p" } };
      return kkctlJson(["bundle", "push", bundle, "--plan", await imagePlan({ registries }), "--to", harbor.host], {
        status,
      });
    };
    try {
      expect((await push("robot$ci", 1)).problems).toMatchObject([
        { message: expect.stringContaining("team (403), kubernetes (403)") },
      ]);
      await push("admin", 0);
      expect([...harbor.projects].slice(1)).toEqual([
        ["team", { public: "false" }],
        ["kubernetes", { public: "false" }],
      ]);
    } finally {
      harbor.close();
      await open.stop();
    }
  });
});

test("images copy goes from registry to registry, and keeps the platforms of an earlier copy", async () => {
  const plan = await imagePlan({ ...spec, images: { extra: spec.images.extra.slice(0, 1) } });
  const copy = (arch) =>
    kkctlJson(["images", "copy", plan, "--to", `${target.host}/copy`, "--arch", arch], { env: inside });
  await copy("amd64");
  expect(await pushedDigest("copy/team/app:1")).not.toBe(images["team/app:1"].digest);
  await copy("arm64");
  expect(await pushedDigest("copy/team/app:1")).toBe(images["team/app:1"].digest);
});
