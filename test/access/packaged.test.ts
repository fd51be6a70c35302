import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { execa } from "execa";
import { afterAll, beforeAll, expect, it } from "vitest";
import { packageFile } from "../../shared/product.ts";
import { createLab, describeLab, kkctlEnv, labPlan, tempDir } from "../support/index.ts";

const checkout = packageFile("");
const sources = {
  "npm pack": async (folder) => {
    // Packing builds, and other tests may be running the checkout's own build.
    const clone = tempDir("clone");
    await execa("git", ["clone", "--quiet", checkout, clone]);
    await symlink(join(checkout, "node_modules"), join(clone, "node_modules"));
    const { stdout } = await execa("npm", ["pack", "--silent", "--pack-destination", folder], { cwd: clone });
    return join(folder, stdout.split("\n").at(-1));
  },
  // npm clones the last commit, and builds it.
  "a git URL": async () => `git+${pathToFileURL(checkout)}`,
};

describeLab("kkctl installed outside the checkout", () => {
  let lab;
  beforeAll(async () => {
    lab = await createLab();
  });
  afterAll(() => lab?.destroy());

  it.each(Object.keys(sources))("from %s applies a plan", { timeout: 600_000 }, async (source) => {
    const folder = tempDir("installed");
    const flags = ["--prefix", folder, "--no-audit", "--no-fund", "--prefer-offline"];
    await execa("npm", ["install", ...flags, await sources[source](folder)], { cwd: folder });

    const host = await lab.up(`n${lab.hosts.length + 1}`);
    const { path } = await labPlan(lab, { hosts: [host], spec: { files: [{ path: "/etc/motd", content: source }] } });
    const env = await kkctlEnv({ home: await lab.tempDir("home") });
    await lab.exec([join(folder, "node_modules/.bin/kkctl"), "apply", path], { env, cwd: folder });
    expect(await host.readFile("/etc/motd")).toBe(source);
  });
});
