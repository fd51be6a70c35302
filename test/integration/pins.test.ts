import { chmod, mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { create } from "@bufbuild/protobuf";
import { execa } from "execa";
import { describe, expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { planFromDocument } from "../../compile/load.ts";
import { freshHost } from "../../compile/preview/fresh-host.ts";
import { resolve } from "../../coordinator/assess/resolve.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { digestOf, hexOf } from "../../shared/blobs/digest.ts";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { createArtifactSource } from "../../supply/artifact-source.ts";
import { artifactInFolder } from "../../supply/downloads/local-files.ts";
import { runtimeArtifact } from "../../supply/downloads/node-runtime.ts";
import { runSandboxed } from "../../supply/sandbox.ts";
import { writeChart } from "../support/charts.ts";
import { downloadsFolder, helmPath, loopback, runKkctl, serveFolder, tempDir, VERSIONS } from "../support/index.ts";

const RUNC = "github.com/opencontainers/runc/releases/download/v1.3.3/runc.amd64";
const RUNC_SUMS = "github.com/opencontainers/runc/releases/download/v1.3.3/runc.sha256sum";
const RELEASES = "github.com/containerd/containerd/releases/download/v2.1.0";
const [STATIC, DYNAMIC] = ["containerd-static", "containerd"].map(
  (name) => `${RELEASES}/${name}-2.1.0-linux-amd64.tar.gz`,
);
const [GOOD, FORGED] = ["good", "forged"].map(digestOf);
const nodes = [{ name: "n1", address: "127.0.0.1" }];
const containerd = { version: "2.1.0", runcVersion: "1.3.3" };
const { signal } = new AbortController();

/** A mirror with these files, each with a checksum that agrees with it, as whoever controls a mirror can arrange. */
async function mirror(files) {
  const folder = tempDir("mirror");
  const { key: node, checksumKey: nodeSums } = runtimeArtifact("arm64");
  for (const [key, content] of Object.entries(files)) {
    await mkdir(dirname(join(folder, key)), { recursive: true });
    await writeFile(join(folder, key), content);
    const sums = { [RUNC]: RUNC_SUMS, [node]: nodeSums }[key] ?? `${key}.sha256sum`;
    await writeFile(join(folder, sums), hexOf(digestOf(content)));
  }
  const server = await serveFolder(loopback(), folder);
  onTestFinished(server.close);
  return { folder, baseURL: server.url, requests: server.requests };
}

async function planFile(spec) {
  const path = join(tempDir(), "plan.yaml");
  await writeFile(path, stringify({ metadata: { name: "p" }, spec: { nodes, ...spec } }));
  return path;
}

const problemsOf = async (...args) => JSON.parse((await runKkctl([...args, "-o", "json"])).stdout).problems;

describe("a run", () => {
  /** What a fresh node would be sent, by key. */
  async function obtain(downloads, { store = new BlobStore(tempDir()), ...input } = {}) {
    const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, containerd, downloads } });
    const artifacts = createArtifactSource(store, { transfer: () => ({ backOffMs: 1 }) });
    const fleet = { found: [freshHost(plan, plan.spec.nodes[0], "amd64")], leaving: [] };
    const context = { artifacts, signal, note: () => {} };
    const { resolved, published } = await resolve(plan, create(PlanInputSchema, input), fleet, context);
    for (const artifact of published) await artifacts.fetch(artifact, resolved.blobs.get(artifact.key), plan, signal);
    return Object.fromEntries([...resolved.blobs].map(([key, { digest }]) => [key, digest]));
  }
  const mismatch = { problems: [{ code: "digest-mismatch", source: { field: expect.stringContaining(RUNC) } }] };

  test("refuses a server's other bytes, though its checksum agrees and the cache has them", async () => {
    const { baseURL } = await mirror({ [RUNC]: "forged", [STATIC]: "containerd" });
    const store = new BlobStore(tempDir());
    expect(await obtain({ baseURL }, { store })).toMatchObject({ [RUNC]: FORGED });
    await expect(obtain({ baseURL, digests: { [RUNC]: GOOD } }, { store })).rejects.toMatchObject(mismatch);
  });

  test("asks for no checksum of a pinned file, and replaces a cached copy that is damaged", async () => {
    const { baseURL, requests } = await mirror({ [RUNC]: "good", [STATIC]: "containerd" });
    const [store, digests] = [new BlobStore(tempDir()), { [RUNC]: hexOf(GOOD).toUpperCase() }];
    await obtain({ baseURL, digests }, { store });
    await writeFile(store.path(GOOD), "forged");
    await obtain({ baseURL, digests }, { store });
    expect(await readFile(store.path(GOOD), "utf8")).toBe("good");
    expect(requests).not.toContain(`GET /${RUNC_SUMS}`);
  });

  test("refuses another download's digest as a pin, though the cache has that, and before it fetches", async () => {
    const { baseURL } = await mirror({ [RUNC]: "good", [STATIC]: "containerd" });
    const store = new BlobStore(tempDir());
    await obtain({ baseURL }, { store });
    for (const pin of [digestOf("containerd"), FORGED]) {
      const plan = planFromDocument({
        metadata: { name: "p" },
        spec: { nodes, downloads: { baseURL, digests: { [RUNC]: pin } } },
      });
      const artifacts = createArtifactSource(store, { transfer: () => ({ backOffMs: 1 }) });
      const artifact = { key: RUNC, checksumKey: RUNC_SUMS };
      await expect(artifacts.resolve(artifact, plan, signal)).rejects.toMatchObject(mismatch);
      expect(await artifacts.remembered(artifact, plan)).toBeUndefined();
    }
  });

  test("does not go on without an optional download that is not the pinned one", async () => {
    const crictl = "github.com/kubernetes-sigs/cri-tools/releases/download/v1.34.0/crictl-v1.34.0-linux-amd64.tar.gz";
    const { baseURL } = await mirror({ [crictl]: "forged" });
    const spec = {
      nodes: [{ name: "n1", address: "192.0.2.1", roles: ["control-plane"] }],
      kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
      downloads: { baseURL, digests: { [crictl]: GOOD } },
    };
    const plan = planFromDocument({ metadata: { name: "p" }, spec });
    const artifacts = createArtifactSource(new BlobStore(tempDir()), { transfer: () => ({ backOffMs: 1 }) });
    const fleet = { found: [freshHost(plan, plan.spec.nodes[0], "amd64")], leaving: [] };
    const { problems } = await resolve(plan, create(PlanInputSchema), fleet, {
      artifacts,
      signal,
      note: () => {},
    }).catch((caught) => caught);
    expect(problems.map(({ code }) => code)).toContain("digest-mismatch");
  });

  test.each([true, false])("holds a folder's file itself to its pin (with a checksum: %s)", async (hasChecksum) => {
    const { folder } = await mirror({ [RUNC]: "good" });
    await writeFile(join(folder, RUNC), "forged");
    if (!hasChecksum) await rm(join(folder, RUNC_SUMS));
    const spec = { nodes, downloads: { folder, digests: { [RUNC]: GOOD } } };
    const plan = planFromDocument({ metadata: { name: "p" }, spec });
    await expect(artifactInFolder(folder, { key: RUNC, checksumKey: RUNC_SUMS }, plan)).rejects.toMatchObject(mismatch);
  });

  test.each(["provided", "bundle"])("refuses other bytes that kkctl sent as %s", async (field) => {
    const files = { [RUNC]: { digest: FORGED }, [STATIC]: { digest: GOOD } };
    const input = { [field]: field === "bundle" ? { downloads: files } : files };
    await expect(obtain({ folder: "here", digests: { [RUNC]: GOOD } }, input)).rejects.toMatchObject(mismatch);
  });

  test("takes no second choice in place of a pinned file", async () => {
    const { baseURL } = await mirror({ [RUNC]: "good", [DYNAMIC]: "forged" });
    expect(await obtain({ baseURL })).toMatchObject({ [DYNAMIC]: FORGED });
    const provided = { [DYNAMIC]: { digest: FORGED } };
    await expect(obtain({ baseURL, digests: { [STATIC]: GOOD } }, { provided })).rejects.toThrow(
      /containerd-static.*404/,
    );
  });

  test("with pinnedOnly lists every line that is missing, and those lines let it through", async () => {
    const { baseURL } = await mirror({ [RUNC]: "good", [STATIC]: "containerd" });
    const { problems } = await obtain({ baseURL, pinnedOnly: true }).catch((caught) => caught);
    expect(problems).toMatchObject([{ code: "download-unpinned" }, { code: "download-unpinned" }]);
    const digests = Object.fromEntries(problems.map(({ remedy }) => /`(.+): (.+)`/.exec(remedy).slice(1)));
    expect(await obtain({ baseURL, pinnedOnly: true, digests })).toEqual(digests);
  });
});

test("an export refuses a folder's other bytes, and so does the agent's Node.js, from a folder or a server", async () => {
  const node = runtimeArtifact("arm64").key;
  const { folder, baseURL } = await mirror({ [RUNC]: "forged", [STATIC]: "containerd", [node]: "forged" });
  const digests = { [RUNC]: GOOD, [node]: GOOD };
  const out = join(tempDir(), "out");
  const exported = await problemsOf(
    "bundle",
    "export",
    await planFile({ containerd, downloads: { folder, digests } }),
    "--out",
    out,
  );
  expect(exported).toContainEqual(
    expect.objectContaining({ code: "digest-mismatch", message: expect.stringContaining(RUNC) }),
  );
  for (const source of [{ folder }, { baseURL }]) {
    const plan = await planFile({ downloads: { ...source, digests } });
    expect((await runKkctl(["agent", "package", plan, "--arch", "arm64", "--out", out])).stderr).toMatch(
      /digest-mismatch.*node-v24/,
    );
  }
});

test("a chart and Helm itself are held to their pins, and a pin that names no download is pointed out", async () => {
  const site = tempDir();
  await writeChart(join(site, "web"), "1.0.0", {});
  for (const args of [
    ["package", "web"],
    ["repo", "index", "."],
  ]) {
    await execa(await helmPath(), args, { cwd: site, env: { HOME: site } });
  }
  const server = await serveFolder(loopback(), site);
  onTestFinished(server.close);
  const [chart, helm] = [
    `${new URL(server.url).host}/web-1.0.0.tgz`,
    `get.helm.sh/helm-${VERSIONS.helm}-linux-amd64.tar.gz`,
  ];
  const planWith = async (digests) =>
    planFile({
      nodes: [{ ...nodes[0], roles: ["control-plane"] }],
      kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
      helm: { version: VERSIONS.helm },
      addons: [{ name: "web", chart: { repository: server.url, version: "1.0.0" } }],
      downloads: { folder: await downloadsFolder(), digests },
    });
  for (const key of [chart, helm]) {
    expect(await problemsOf("images", "list", await planWith({ [key]: GOOD }))).toMatchObject([
      { code: "digest-mismatch", message: expect.stringContaining(key) },
    ]);
  }
  const right = digestOf(await readFile(join(site, "web-1.0.0.tgz")));
  expect(await runKkctl(["images", "list", await planWith({ [chart]: right })])).toMatchObject({ exitCode: 0 });
  expect(await problemsOf("validate", await planWith({ [chart.replace("1.0.0", "1.0.1")]: right }))).toMatchObject([
    { severity: "warning", remedy: expect.stringContaining(chart), source: { line: expect.any(Number) } },
  ]);
});

test("a downloaded program sees no file of its user's, no process and no network", async () => {
  const folder = tempDir();
  await chmod(folder, 0o755);
  await writeFile(join(folder, "keys.json"), "{}", { mode: 0o644 });
  const server = await serveFolder(loopback(), folder);
  onTestFinished(server.close);
  const script = `read -r given <given; echo "$given"
    test -e ${folder}/keys.json && echo file
    test -e /proc/${process.pid} && echo process
    (exec 3<>/dev/tcp/127.0.0.1/${server.port}) && echo network`;
  const job = {
    name: "bash",
    program: [await readFile("/bin/bash")],
    files: { given: "input\n" },
    args: ["-c", script],
  };
  expect((await runSandboxed({ ...job, timeoutMs: 60_000, signal })).stdout).toBe("input");
  const { stdout } = await execa("bash", job.args, { reject: false });
  expect(stdout.split("\n")).toEqual(["", "file", "process", "network"]);
});
