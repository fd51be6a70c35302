import { readdirSync, readFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { execa } from "execa";
import { expect, it, onTestFinished, vi } from "vitest";
import { download, sha256 } from "../lab/cache/binaries.ts";
import { cached } from "../lab/cache/store.ts";
import { loopback, natsServerPath, serveFolder, startRegistry, tempDir } from "../support/index.ts";

function emptyCache() {
  const root = tempDir();
  vi.stubEnv("KKCTL_LAB_CACHE", root);
  onTestFinished(() => void vi.unstubAllEnvs());
  return root;
}

it("builds a cache entry once for each recipe, however many ask at once", async () => {
  emptyCache();
  const build = vi.fn((dir: string) => writeFile(join(dir, "file"), "whole"));
  const [first, second, other] = await Promise.all([1, 1, 2].map((recipe) => cached("entry", recipe, build)));
  expect(build).toHaveBeenCalledTimes(2);
  expect(second).toBe(first);
  expect(other).not.toBe(first);
  expect(readFileSync(join(first!, "file"), "utf8")).toBe("whole");
});

it("keeps nothing of a failed build", async () => {
  const root = emptyCache();
  const failing = async (dir: string) => {
    await writeFile(join(dir, "half"), "");
    throw new Error("no network");
  };
  await expect(cached("entry", 1, failing)).rejects.toThrow("no network");
  expect(readdirSync(root).filter((name) => !name.endsWith(".lock"))).toEqual([]);
  expect(readdirSync(await cached("entry", 1, async () => {}))).toEqual([]);
});

it("downloads only what matches its published checksum", async () => {
  const dir = tempDir();
  const server = await serveFolder(loopback(), dir);
  onTestFinished(server.close);
  await writeFile(join(dir, "tool"), "program");
  await writeFile(join(dir, "tool.good"), `${sha256(Buffer.from("program"))}  tool\n`);
  await writeFile(join(dir, "tool.bad"), sha256(Buffer.from("another")));
  await expect(download(`${server.url}/tool`, ".bad", join(dir, "copy"))).rejects.toThrow("does not match");
  await expect(download(`${server.url}/tool`, ".absent", join(dir, "copy"))).rejects.toThrow("404");
  await download(`${server.url}/tool`, ".good", join(dir, "copy"));
  expect(readFileSync(join(dir, "copy"), "utf8")).toBe("program");
});

it.each(["2.9", "2.10"] as const)("has nats-server %s", async (series) => {
  expect((await execa(await natsServerPath(series), ["--version"])).stdout).toContain(`v${series}.`);
});

it("runs a registry on loopback under a URL prefix, and keeps its images across a restart", async () => {
  const registry = await startRegistry(loopback(), { urlPrefix: "cache" });
  onTestFinished(registry.stop);
  const digest = await registry.pushImage("team/app:1");
  const manifest = () =>
    fetch(`${registry.url}/cache/v2/team/app/manifests/1`, {
      headers: { accept: "application/vnd.oci.image.manifest.v1+json" },
    });
  await registry.stop();
  await expect(manifest()).rejects.toThrow("fetch failed");
  await registry.start();
  expect((await manifest()).headers.get("docker-content-digest")).toBe(digest);
});
