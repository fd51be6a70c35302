import { appendFile, copyFile, mkdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, expect, it } from "vitest";
import { packageFile } from "../../shared/product.ts";
import { runtimeArtifact } from "../../supply/downloads/node-runtime.ts";
import { debianFiles } from "../support/debian-files.ts";
import { createLab, describeLab, kkctlEnv, labPlan, runKkctl } from "../support/index.ts";

describeLab("the agent's Node.js, where kkctl's own needs libatomic as those from 25 do", () => {
  let lab, host, dir, env;
  const apply = async (spec) => kkctl("apply", (await labPlan(lab, { spec })).path);
  const kkctl = (...args) =>
    lab.exec([join(dir, "node"), packageFile("dist/kkctl.mjs"), ...args], { env, check: false });
  const nothing = () => ({ downloads: { folder: join(dir, "empty") } });
  const markOnHost = () => host.output("tail -c 8 /opt/kkctl/current/node");

  /** A downloads folder with this Node.js as an official release, marked at its end. */
  async function mirrorOf(version, mark) {
    const folder = await lab.tempDir("downloads");
    const { key, checksumKey } = runtimeArtifact("amd64", version);
    const cwd = join(folder, dirname(key));
    await mkdir(join(cwd, "node/bin"), { recursive: true });
    await copyFile(process.execPath, join(cwd, "node/bin/node"));
    await appendFile(join(cwd, "node/bin/node"), mark);
    await execa("tar", ["-I", "gzip -1", "-cf", join(folder, key), "node"], { cwd });
    await rm(join(cwd, "node"), { recursive: true });
    await execa("sha256sum", [join(folder, key)], { stdout: { file: join(folder, checksumKey) } });
    return { downloads: { folder } };
  }

  beforeAll(async () => {
    lab = await createLab();
    dir = await lab.tempDir("runtime");
    const [tools] = await Promise.all([
      debianFiles("bookworm", "amd64", ["patchelf", "libatomic1"]),
      lab.up("n1").then((up) => (host = up)),
    ]);
    await mkdir(join(dir, "empty"));
    await copyFile(join(tools, "usr/lib/x86_64-linux-gnu/libatomic.so.1"), join(dir, "libatomic.so.1"));
    const patch = ["--add-needed", "libatomic.so.1", "--output", join(dir, "node"), process.execPath];
    await execa(join(tools, "usr/bin/patchelf"), patch);
    env = await kkctlEnv({ lab, env: { LD_LIBRARY_PATH: dir } });
  });
  afterAll(() => lab?.destroy());

  it("is its own only for want of another, and a host that lacks the library is told what to install", async () => {
    const { stderr } = await apply(nothing());
    expect(stderr).toMatch(/warning: kkctl's own Node.js \S+ needs libatomic.so.1/);
    expect(stderr).toMatch(/host-unsupported.*libatomic1 with apt/s);
    expect(await host.output("ls /opt/kkctl/releases")).toBe("");
  });

  it("is the official one, also from a mirror that has only the one that the last release asked for", async () => {
    const { exitCode, stderr } = await apply(await mirrorOf("v22.21.1", "official"));
    expect(exitCode, stderr).toBe(0);
    expect(stderr).not.toContain("warning");
    expect(await markOnHost()).toBe("official");
  });

  it("is not replaced by an apply, nor by an upgrade that has no better one", async () => {
    const pid = () => host.output("systemctl show --value --property=MainPID kk-agent");
    const before = await pid();
    expect(await apply(nothing())).toMatchObject({ exitCode: 0 });
    const upgrade = await kkctl("agent", "upgrade", (await labPlan(lab, { spec: nothing() })).path);
    expect(upgrade).toMatchObject({ stdout: "No agent needs an upgrade.", stderr: expect.stringContaining("keep") });
    expect([await pid(), await markOnHost()]).toEqual([before, "official"]);
  });

  it("that cannot be run from /opt is explained", async () => {
    const other = await lab.up("n2");
    await other.exec("mount -t tmpfs -o noexec tmpfs /opt");
    const plan = await labPlan(lab, {
      name: "other",
      hosts: [other],
      spec: { agent: { runtime: { amd64: process.execPath } } },
    });
    expect((await runKkctl(["apply", plan.path], { lab })).stderr).toMatch(/host-unsupported.*mounted noexec/s);
  });
});
