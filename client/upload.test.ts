import { mkdir, mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { planArtifacts } from "../compile/preview/fresh-host.ts";
import { BlobStore } from "../shared/blobs/blob-store.ts";
import { receiveChunks } from "../shared/blobs/chunks.ts";
import { digestOf, hexOf } from "../shared/blobs/digest.ts";
import { readPlan } from "../supply/plan-files/read-plan.ts";
import { provideArtifacts } from "./upload.ts";

const PLAN = `
metadata: {name: p}
spec:
  nodes: [{name: n1, address: 192.0.2.1}]
  downloads: {folder: downloads}
  containerd: {source: upstream}
  files: [{path: /opt/tool, source: tool}]`;
const tool = Buffer.from([0xff, 0xfe, 0]);
let folder: string;

async function put(path, content) {
  await mkdir(dirname(join(folder, path)), { recursive: true });
  await writeFile(join(folder, path), content);
}

async function provide(content = "release") {
  const loaded = await readPlan(join(folder, "plan.yaml"));
  const [artifact] = planArtifacts(loaded.plan, "amd64");
  await put(`downloads/${artifact.key}`, content);
  await put(`downloads/${artifact.checksumKey}`, hexOf(digestOf("release")));
  const store = new BlobStore(join(folder, "coordinator"));
  const putArtifact = vi.fn((chunks) => receiveChunks(store, chunks));
  const findMissingArtifacts = async ({ digests }) => ({ digests: await store.missing(digests) });
  await provideArtifacts({ putArtifact, findMissingArtifacts }, loaded, ["amd64"]);
  return { key: artifact.key, provided: loaded.input.provided, uploads: putArtifact.mock.calls.length };
}

beforeEach(async () => {
  folder = await mkdtemp(join(tmpdir(), "provide-"));
  vi.stubEnv("KKCTL_HOME", join(folder, "home"));
  await put("plan.yaml", PLAN);
  await put("tool", tool);
});
afterEach(() => rm(folder, { recursive: true }));

test("what is there is listed and sent once, and what is not is passed over", async () => {
  const { key, provided, uploads } = await provide();
  expect(provided).toEqual({
    [key]: expect.objectContaining({ digest: digestOf("release") }),
    "files/0": expect.objectContaining({ digest: digestOf(tool) }),
  });
  expect(uploads).toBe(2);
  expect(await provide()).toMatchObject({ provided, uploads: 0 });
});

test("a release that nodes may have from an earlier plan is listed, unless this plan names one", async () => {
  const earlier = [
    "github.com/containerd/containerd/releases/download/v1.7.24/containerd-1.7.24-linux-amd64.tar.gz",
    "github.com/opencontainers/runc/releases/download/v1.1.15/runc.amd64",
  ];
  for (const key of earlier) await put(`downloads/${key}`, "earlier");
  for (const key of [`${earlier[0]}.sha256sum`, earlier[1].replace("amd64", "sha256sum")]) {
    await put(`downloads/${key}`, hexOf(digestOf("earlier")));
  }
  expect(Object.keys((await provide()).provided)).toEqual(expect.arrayContaining(earlier));
  await put("plan.yaml", PLAN.replace("source: upstream", "version: 2.1.4"));
  expect(Object.keys((await provide()).provided).filter((key) => earlier.includes(key))).toEqual([earlier[1]]);
});

test("a file that changes is sent again", async () => {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 60_000 });
  await provide().finally(() => vi.useRealTimers());
  await put("tool", Buffer.from([0xff, 0xfe, 1]));
  expect((await provide()).provided["files/0"].digest).toBe(digestOf(Buffer.from([0xff, 0xfe, 1])));
});

test("a file that does not match its checksum is named", async () => {
  await expect(provide("damaged")).rejects.toThrow(/downloads\/github.com\/.* does not match its checksum/);
});
