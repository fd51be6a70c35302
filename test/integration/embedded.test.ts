import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { connect } from "nats";
import { afterAll, describe, expect, it } from "vitest";
import { isAlive } from "../../shared/coordinator-home/process-mark.ts";
import { unpackRelease } from "../../supply/downloads/nats-server.ts";
import { eventually, loopback, runKkctl, serveFolder, tempDir } from "../support/index.ts";

const homes: string[] = [];
afterAll(() => Promise.all(homes.map((home) => runKkctl(["coordinator", "stop"], { home }))));

function newHome(options = {}) {
  const home = join(tempDir("home"), "a-folder-whose-name-is-too-long-for-a-socket-".repeat(3));
  homes.push(home);
  const read = (name) => readFileSync(join(home, "embedded", name), "utf8");
  return {
    home,
    read,
    coordinator: () => JSON.parse(read("serving.json")),
    nats: () => JSON.parse(read("nats.json")),
    kkctl: (args = ["runs", "list"], env = {}) => runKkctl(args, { home, env, ...options }),
  };
}

const succeeds = async (running) => expect(await running).toMatchObject({ exitCode: 0 });
const ends = (mark) => eventually(async () => !(await isAlive(mark)));

it("keeps its store while nats-server is upgraded beneath it", async () => {
  const { home } = newHome();
  for (const nats of ["2.9", "2.10", "newest"]) {
    await succeeds(runKkctl(["runs", "list"], { home, nats }));
    await succeeds(runKkctl(["coordinator", "stop"], { home, nats }));
  }
});

describe.each(["2.9", "2.10", "newest"])("the embedded coordinator on NATS %s", (nats) => {
  const site = newHome({ nats });

  it("is started once by commands that race, and keeps its files private", async () => {
    await Promise.all([1, 2, 3].map(() => succeeds(site.kkctl(undefined, { PLAN_SECRET: "marker" }))));
    expect(site.read("coordinator.log").match(/is serving/g)).toHaveLength(1);
    expect(site.read("nats.conf").includes("sync_interval")).toBe(nats !== "2.9");
    expect(readFileSync(`/proc/${site.coordinator().pid}/environ`, "utf8")).not.toContain("marker");
    for (const path of ["", "embedded", "embedded/keys.json", "embedded/serving.json", "embedded/nats.conf"]) {
      expect(statSync(join(site.home, path)).mode & 0o077, path).toBe(0);
    }
  });

  it("starts its nats-server again, which refuses a client without credentials", async () => {
    const [before, coordinator] = [site.nats(), site.coordinator()];
    process.kill(before.pid, "SIGKILL");
    await succeeds(site.kkctl());
    expect(site.nats().pid).not.toBe(before.pid);
    expect(site.coordinator().pid).toBe(coordinator.pid);
    const { listen } = JSON.parse(site.read("nats.conf"));
    expect(listen).toMatch(/^127\.0\.0\.1:\d+$/);
    await expect(connect({ servers: listen })).rejects.toThrow(/Authorization Violation/);
  });

  it("leaves no nats-server when it is killed, and comes back with the same keys", async () => {
    const [nats, before] = [site.nats(), site.coordinator()];
    process.kill(before.pid, "SIGKILL");
    await ends(nats);
    await succeeds(site.kkctl());
    expect(site.coordinator().admin.caPem).toBe(before.admin.caPem);
  });
});

describe("the embedded coordinator", () => {
  it("exits with its nats-server when idle", async () => {
    const site = newHome();
    await succeeds(site.kkctl(undefined, { KKCTL_IDLE_SECONDS: "1" }));
    await ends(site.nats());
    expect(existsSync(join(site.home, "embedded/serving.json"))).toBe(false);
    expect((await site.kkctl(["coordinator", "stop"])).stdout).toMatch(/stopped|not running/);
  });

  it("takes no notice of records whose process id has gone to another, and exits if its folder is deleted", async () => {
    const site = newHome();
    await succeeds(site.kkctl());
    const stale = JSON.stringify({ ...site.coordinator(), pid: process.pid });
    await succeeds(site.kkctl(["coordinator", "stop"]));
    for (const name of ["serving.json", "nats.json", "locks/1"])
      writeFileSync(join(site.home, "embedded", name), stale);
    await succeeds(site.kkctl());
    expect(readdirSync(join(site.home, "embedded/locks"))).toEqual(["2"]);

    const running = [site.coordinator(), site.nats()];
    rmSync(join(site.home, "embedded"), { recursive: true });
    await Promise.all(running.map(ends));
  });

  it("says why it cannot start", async () => {
    const site = newHome();
    const folder = tempDir("bin");
    writeFileSync(join(folder, "nats-server"), "#!/bin/sh\necho nats-server: v2.2.0\n", { mode: 0o755 });
    expect(await site.kkctl(undefined, { PATH: folder })).toMatchObject({
      exitCode: 1,
      stderr: expect.stringMatching(/version 2\.2\.0, which is too old/),
    });
    expect(await site.kkctl(undefined, { KKCTL_IDLE_SECONDS: "soon" })).toMatchObject({ exitCode: 2 });
  });

  it("unpacks an upstream release of nats-server only if it has its published checksum", async () => {
    const folder = tempDir("release");
    const name = `nats-server-v2.10.29-linux-${process.arch === "x64" ? "amd64" : process.arch}.tar.gz`;
    writeFileSync(join(folder, "nats-server"), "the program");
    await execa("tar", ["-czf", name, "./nats-server"], { cwd: folder });
    const publish = (content) =>
      writeFileSync(join(folder, "SHA256SUMS"), `${createHash("sha256").update(content).digest("hex")}  ${name}\n`);
    const server = await serveFolder(loopback(), folder);
    try {
      publish(readFileSync(join(folder, name)));
      expect(readFileSync(await unpackRelease(tempDir("out"), `${server.url}/`), "utf8")).toBe("the program");
      publish("something else");
      await expect(unpackRelease(tempDir("out"), `${server.url}/`)).rejects.toThrow(/digest/);
    } finally {
      await server.close();
    }
  });
});
