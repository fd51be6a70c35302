import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { merge } from "../lab/plan.ts";
import { downloadsWithRegistry, imageBuilder, kkctlJson, REGISTRY_VERSION } from "../support/bundles.ts";
import {
  createAuthority,
  createLab,
  describeLab,
  labPlan,
  serveFolder,
  startRegistry,
  tempDir,
} from "../support/index.ts";
import { signedAptRepository } from "../support/package-sources.ts";

const login = { username: "robot$ci", password: 'pa"ss\\word' };

describeLab("a bundle on hosts with no network", () => {
  let lab, host, bundle, spec, pinned, images;
  const plan = async (edit = {}) => (await labPlan(lab, { spec: { ...spec, ...edit } })).path;
  const apply = async (edit, flags, status) => kkctlJson(["apply", await plan(edit), ...flags], { lab, status });
  const listed = () => host.output(["ctr", "-n", "k8s.io", "images", "ls"]);
  const rowOf = async (name) => (await listed()).split("\n").find((line) => line.startsWith(`${name} `));

  beforeAll(async () => {
    lab = await createLab();
    const repository = await signedAptRepository();
    const [registry, packages, downloads] = await Promise.all([
      startRegistry(lab),
      serveFolder(lab, repository),
      serveFolder(lab, await downloadsWithRegistry()),
      lab.up("n1").then((up) => (host = up)),
    ]);
    const build = imageBuilder();
    images = { app: await build({ attested: true }), pinned: await build({ attested: true }) };
    for (const [name, image] of Object.entries(images)) await registry.addImage(`team/${name}:1`, image);
    pinned = `quay.io/team/pinned@${images.pinned.digest}`;
    spec = {
      containerd: { source: "upstream" },
      downloads: { folder: undefined, baseURL: downloads.url },
      packages: ["conntrack"],
      images: { prepull: ["quay.io/team/app:1", `quay.io/team/pinned:1@${images.pinned.digest}`] },
      bundle: {
        distributions: [
          { os: "debian", version: "13", repositories: [{ url: packages.url, keyring: join(repository, "key.asc") }] },
        ],
      },
    };
    bundle = join(await lab.tempDir(), "site.tar");
    const outside = { mirrors: { "quay.io": [registry.url] }, ...withRegistry() };
    const { path } = await labPlan(lab, { nodes: { n1: { roles: ["registry"] } }, spec: { ...spec, ...outside } });
    await kkctlJson(["bundle", "export", path, "--out", bundle], { lab, home: tempDir() });
    await Promise.all([registry.stop(), packages.close(), downloads.close()]);
    await host.exec("rm -f /etc/apt/sources.list /etc/apt/sources.list.d/*");
    spec.downloads = undefined;
  });
  afterAll(() => lab?.destroy());

  const withRegistry = () => ({
    ownRegistry: { version: REGISTRY_VERSION },
    registries: { "hub.example.test:5443": login },
    images: { ...spec.images, registry: "hub.example.test:5443" },
  });

  test("a damaged or unsigned bundle is refused before the node is touched", async () => {
    const damaged = join(await lab.tempDir(), "damaged.tar");
    const bytes = await readFile(bundle);
    bytes[bytes.length >> 1] ^= 1;
    await writeFile(damaged, bytes);
    expect((await apply({}, ["--bundle", damaged], 2)).problems[0].code).toBe("bundle-invalid");
    const publicKey = await host.output("openssl genpkey -algorithm ed25519 | openssl pkey -pubout");
    expect((await apply({ bundle: { publicKey } }, ["--bundle", bundle], 2)).problems[0].code).toBe("bundle-untrusted");
    expect(await host.exists("/opt/kkctl")).toBe(false);
  });

  test("all that the bundle lacks is listed at once, and nothing is installed", async () => {
    const edit = {
      containerd: { source: "upstream", runcVersion: "v1.2.99" },
      packages: ["conntrack", "chrony"],
      images: { prepull: ["quay.io/team/app:1", "quay.io/team/other:1"] },
    };
    const { problems } = await apply(edit, ["--bundle", bundle], 2);
    expect(problems.map(({ message }) => message.replace(/ is neither.*/, "")).sort()).toEqual([
      "github.com/opencontainers/runc/releases/download/v1.2.99/runc.amd64",
      "the image quay.io/team/other:1 for amd64",
      "the package chrony for debian 13 on amd64",
    ]);
    expect(await host.exists("/usr/local/bin/containerd")).toBe(false);
  });

  test("so is a chart, with all else that a cluster needs", async () => {
    const repository = `http://${lab.address}:1`;
    const addons = [{ name: "web", chart: { repository, version: "1.0.0" } }];
    const { path } = await labPlan(lab, { kubernetes: true, spec: { ...spec, addons } });
    const { problems } = await kkctlJson(["diff", path, "--bundle", bundle], { lab, status: 2 });
    const gaps = problems.filter(({ code }) => code === "bundle-incomplete").map(({ message }) => message);
    for (const name of [/^web: /m, /\/kubelet /]) expect(gaps.join("\n")).toMatch(name);
  });

  test("it installs containerd, packages with their dependencies, and pinned images", async () => {
    await apply({}, ["--bundle", bundle]);
    expect(await host.output(["conntrack", "--version"])).toContain("conntrack v");
    expect(await rowOf("quay.io/team/app:1")).toMatch(new RegExp(`${images.app.digest}.*pinned=pinned`));
    expect(await rowOf(pinned)).toContain("pinned=pinned");
    expect(await host.exists("/var/lib/kkctl/bundled-packages")).toBe(false);
  });

  test("a later apply needs no bundle, and an image that leaves the plan loses its pin", async () => {
    expect((await apply({}, [])).run).toMatchObject({ changedNodes: 0, revision: 1 });
    await apply({ images: { prepull: ["quay.io/team/app:1"] } }, []);
    expect(await rowOf(pinned)).not.toContain("pinned=pinned");
    expect(await rowOf("quay.io/team/app:1")).toContain("pinned=pinned");
  });

  test("images of a read-only registry go straight into containerd, under its names", async () => {
    const naming = { registry: "public.example.test", readOnly: true, rewrite: { "quay.io/team/app": "copies/app" } };
    await apply({ images: { ...spec.images, ...naming } }, ["--bundle", bundle]);
    expect(await rowOf("public.example.test/copies/app:1")).toContain(images.app.digest);
    expect(await rowOf(pinned)).toContain("pinned=pinned");
  });

  test("the registry is not set up if an image would be missing from it", async () => {
    const edit = merge({ ...spec, ...withRegistry() }, { images: { prepull: ["quay.io/team/other:1"] } });
    const { path } = await labPlan(lab, { nodes: { n1: { roles: ["registry"] } }, spec: edit });
    const { problems } = await kkctlJson(["apply", path, "--bundle", bundle], { lab, status: 2 });
    expect(problems).toMatchObject([{ code: "bundle-incomplete", message: expect.stringContaining("team/other:1") }]);
    expect(await host.exists("/opt/kkctl-registry")).toBe(false);
  });

  test("the plan's own registry gets a CA that the node trusts, a login, and the images", async () => {
    const { path } = await labPlan(lab, {
      nodes: { n1: { roles: ["registry"] } },
      spec: { ...spec, ...withRegistry() },
    });
    await kkctlJson(["apply", path, "--bundle", bundle], { lab });
    expect(await rowOf(`hub.example.test:5443/team/pinned@${images.pinned.digest}`)).toBeDefined();
    const curl = ["curl", "-s", "-o/dev/null", "-w%{http_code}", "--cacert", "/etc/kkctl-registry/ca.crt"];
    expect(await host.output([...curl, "https://hub.example.test:5443/v2/"])).toBe("401");
    await kkctlJson(["diff", path], { lab });
    const { images: pushed } = await kkctlJson(["bundle", "push", bundle, "--plan", path], { lab });
    expect(pushed.map(({ present }) => present)).toEqual([true, true]);
  });

  test("a certificate from the plan takes the place of the node's", async () => {
    const authority = await createAuthority(await lab.tempDir());
    const { cert, key } = await authority.issue(["hub.example.test"]);
    const given = {
      ownRegistry: { cert: { file: cert }, key: { file: key } },
      registries: { "hub.example.test:5443": { ca: { file: authority.cert } } },
    };
    const { path } = await labPlan(lab, {
      nodes: { n1: { roles: ["registry"] } },
      spec: merge({ ...spec, ...withRegistry() }, given),
    });
    await kkctlJson(["apply", path], { lab });
    await host.copyIn(authority.cert, "/root/ca.crt");
    await host.exec(["curl", "--silent", "--cacert", "/root/ca.crt", "https://hub.example.test:5443/v2/"]);
  });

  test("reset stops the registry and keeps its images", async () => {
    await kkctlJson(["reset", "--confirm", "lab"], { lab });
    expect(await host.output("systemctl is-active kkctl-registry || true")).toBe("inactive");
    expect(await host.exists("/etc/kkctl-registry/tls.key")).toBe(false);
    expect(await host.exists("/var/lib/kkctl-registry/docker/registry/v2/repositories/team/app")).toBe(true);
  });

  test("a machine with no Node.js runs kkctl and its coordinator from the bundle, and ctr imports it", async () => {
    const inside = await lab.up("n2", { variant: "containerd" });
    await inside.copyIn(bundle, "/root/site.tar");
    const local = {
      nodes: [{ name: "here", address: "localhost" }],
      files: [{ path: "/etc/motd", content: "inside\n" }],
    };
    await inside.writeFile("/root/plan.yaml", JSON.stringify({ metadata: { name: "local" }, spec: local }));
    await inside.exec(
      "! command -v node && cd /root && tar -xf site.tar kkctl && kkctl/kkctl apply plan.yaml --bundle site.tar",
    );
    expect(await inside.readFile("/etc/motd")).toBe("inside\n");
    await inside.exec(["ctr", "images", "import", "/root/site.tar"]);
    expect(await inside.output(["ctr", "images", "ls", "-q"])).toContain("quay.io/team/app:1");
  });
});
