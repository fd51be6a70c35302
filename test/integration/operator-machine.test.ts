import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, statSync, watch } from "node:fs";
import { mkdir, rm, truncate, utimes, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { expect, onTestFinished, test } from "vitest";
import { stringify } from "yaml";
import { runKkctl, startConfinedAgents, tempDir } from "../support/index.ts";
import { commandsIn } from "../support/remedies.ts";

const nodes = [{ name: "n1", address: "127.0.0.1" }];

async function planIn(folder, spec) {
  await writeFile(join(folder, "plan.yaml"), stringify({ metadata: { name: "p" }, spec: { nodes, ...spec } }));
  return join(folder, "plan.yaml");
}

test("no named input keeps kkctl waiting: a pipe that nothing writes to, and a device, are refused by name", async () => {
  const cwd = tempDir();
  await execa("mkfifo", ["fifo", "fifo.json"], { cwd });
  const cluster = {
    nodes: [{ ...nodes[0], roles: ["control-plane"] }],
    kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
    downloads: { folder: "." },
  };
  const [fifo, env] = [join(cwd, "fifo"), { KKCTL_PASSPHRASE: "correct horse battery" }];
  const plan = (spec) => planIn(tempDir(), spec);
  const commands = [
    ["validate", "fifo"],
    ["validate", "--inputs", await plan({ files: [{ path: "/a", source: fifo }] })],
    ["validate", "--inputs", await plan({ files: [{ path: "/a", source: "/dev/zero" }] })],
    ["validate", "--inputs", await plan({ ssh: { password: { file: fifo } } })],
    ["images", "list", await plan({ ...cluster, addons: [{ name: "web", chart: { path: fifo } }] })],
    ["agent", "package", await plan({ agent: { runtime: { amd64: "/dev/zero" } } }), "--out", "out"],
    ["bundle", "verify", "none.tar", "--key", "fifo"],
    ["bundle", "export", await plan({}), "--images-only", "--since", "fifo.json", "--out", "out"],
    ["state", "restore", "/dev/zero"],
    ["state", "backup", "out", "--passphrase-file", "fifo"],
  ];
  await Promise.all(
    commands.map(async (args) => {
      const { exitCode, stderr } = await runKkctl(args, { cwd, env, timeout: 60_000 });
      expect([exitCode, stderr], args.join(" ")).toEqual([
        2,
        expect.stringMatching(/(fifo\S*|zero) is a (pipe|device)/),
      ]);
    }),
  );
});

test("a secret can still come through a pipe whose writer is slow, and kkctl says what it waits for", async () => {
  const folder = tempDir();
  await execa("mkfifo", ["fifo"], { cwd: folder });
  const writer = execa("sh", ["-c", "exec >fifo; sleep 3; echo hunter2"], { cwd: folder });
  const plan = await planIn(folder, { ssh: { password: { file: "fifo" } } });
  expect(await runKkctl(["validate", "--inputs", plan])).toMatchObject({
    exitCode: 0,
    stderr: expect.stringMatching(/waiting for .*fifo/),
  });
  await writer;
});

test("a selector that matches no node is warned of, with its line, before it takes a file away", async () => {
  const fleet = await startConfinedAgents(1);
  onTestFinished(() => fleet.stop());
  const labelled = [{ ...nodes[0], agentPort: fleet.agents[0].port, labels: { zone: "east" } }];
  const planWith = (select) => fleet.plan({ nodes: labelled, files: [{ path: "/etc/motd", content: "", select }] });
  const warnings = async (command, select) =>
    JSON.parse((await fleet.kkctl([command, await planWith(select), "-o", "json"])).stdout).problems;
  expect(await warnings("apply", { labels: { zone: "east" }, os: undefined })).toEqual([]);
  const source = { field: "spec.files[0].select", line: expect.any(Number) };
  for (const command of ["validate", "diff", "apply"]) {
    expect(await warnings(command, { labels: { zone: "eats" } }), command).toMatchObject([
      { severity: "warning", source, remedy: expect.stringContaining("zone: east") },
    ]);
  }
  for (const select of [
    { roles: ["worker"] },
    { nodes: ["n1"], labels: { rack: "1" } },
    { os: "ubunto" },
    { os: [] },
  ]) {
    expect(await warnings("validate", select), JSON.stringify(select)).toMatchObject([{ severity: "warning" }]);
  }
  expect(await warnings("validate", { os: ["rhel", "flatcar"] })).toEqual([]);
});

test.runIf(process.getuid() === 0)(
  "a disk that fills in mid-run is named, and the run ends once there is room",
  async () => {
    const home = tempDir("home");
    const holder = execa("unshare", [
      "--mount",
      "sh",
      "-c",
      'mount -t tmpfs -o size=32m tmpfs "$0" && echo && read -r _',
      home,
    ]);
    await once(holder.stdout, "data");
    const entry = ["nsenter", `--mount=/proc/${holder.pid}/ns/mnt`];
    const fleet = await startConfinedAgents(1, { home, lab: { entry } });
    onTestFinished(async () => {
      await fleet.stop();
      holder.stdin.end("\n");
    });
    const [agent] = fleet.agents;
    const filler = `/proc/${holder.pid}/root${home}/filler`;
    const content = "x".repeat(200_000);
    // The agent is in this process, and stops it for as long as the disk takes to fill, just as it changes its node.
    const watcher = watch(agent.root, (_, name) => {
      if (name === "motd" && !existsSync(filler)) spawnSync("sh", ["-c", 'cat /dev/zero >"$0"', filler]);
    });
    onTestFinished(() => watcher.close());
    const files = Array.from({ length: 200 }, (_, index) => ({ path: `/etc/${index}`, content: "" }));
    const applied = await fleet.kkctl([
      "apply",
      await fleet.plan({ files: [{ path: "/motd", content }, ...files] }),
      "-o",
      "json",
    ]);
    watcher.close();
    const [full, detached] = JSON.parse(applied.stdout).problems;
    expect(full).toMatchObject({ code: "disk-full", message: expect.stringContaining(home) });

    await rm(filler);
    expect(await fleet.kkctl(commandsIn(detached.remedy)[0])).toMatchObject({ exitCode: 0 });
    expect(readFileSync(join(agent.root, "motd"), "utf8")).toBe(content);
  },
);

test("the embedded coordinator's log is cut while it runs, and a cache that no coordinator looks after is pruned", async () => {
  const home = tempDir("home");
  const stale = ["sha256/0", "renderings/0", "digests/0", "helm/0"].map((name) => join(home, "cache", name));
  const fresh = join(home, "cache/renderings/1");
  for (const path of [...stale, fresh]) await mkdir(dirname(path), { recursive: true }).then(() => writeFile(path, ""));
  for (const path of stale) await utimes(path, 0, 0);
  await runKkctl(["bundle", "export", await planIn(tempDir(), {}), "--images-only", "--out", join(home, "out")], {
    home,
  });
  expect([...stale, fresh].filter(existsSync)).toEqual([fresh]);

  await runKkctl(["status"], { home });
  onTestFinished(() => runKkctl(["coordinator", "stop"], { home }));
  const log = join(home, "embedded/coordinator.log");
  await truncate(log, 11 * 1024 * 1024);
  await expect.poll(() => statSync(log).size, { timeout: 30_000 }).toBeLessThan(1024 * 1024);
  expect(readFileSync(`${log}.1`, "utf8").slice(0, 1000)).toContain("is serving");
});
