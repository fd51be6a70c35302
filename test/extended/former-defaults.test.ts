import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { run } from "../lab/shell.ts";
import { kkctlJson } from "../support/bundles.ts";
import { runFirstRelease } from "../support/first-release.ts";
import { createLab, describeLab, downloadsFolder, labPlan, serveFolder, tempDir } from "../support/index.ts";
import { daemonPid, releaseFields, runContainer, runningContainers, servingVersion } from "../support/runtimes.ts";

/** The lab's downloads. Its two builds are one, so the static archives get a further file to tell them by. */
async function downloads(lab, { withStatic }) {
  const folder = join(await lab.tempDir(), "downloads");
  await run(["cp", "--archive", "--symbolic-link", await downloadsFolder(), folder]);
  const change = withStatic
    ? `gzip -dc "$1" >new.tar && touch static && tar -rf new.tar static && rm static "$1"* && gzip -1c new.tar >"$1" &&
       sha256sum "$1" >"$1.sha256sum" && rm new.tar`
    : `rm "$1"*`;
  await run(["find", folder, "-name", "containerd-static-*.gz", "-execdir", "sh", "-c", change, "sh", "{}", ";"]);
  return folder;
}

async function bareHost() {
  const lab = await createLab();
  onTestFinished(() => lab.destroy());
  return { lab, host: await lab.up("n1"), plan: async (spec) => (await labPlan(lab, { spec })).path };
}

describeLab("what kkctl 0.1.0 made", () => {
  test("a node keeps its containerd, runc and unit, with either agent, until the plan names another release", async () => {
    const { lab, host, plan } = await bareHost();
    const mirror = await serveFolder(lab, await downloads(lab, { withStatic: true }));
    const planWith = (containerd) => plan({ containerd, downloads: { folder: undefined, baseURL: mirror.url } });
    // The lab lacks the default releases, so the node gets others, which the plan then leaves to the defaults.
    const named = await planWith(await releaseFields("1.7"));
    const unnamed = await planWith({ version: undefined, runcVersion: undefined });
    await runFirstRelease(["apply", named], lab);
    await host.exec(runContainer("app"));
    const state = async () => [
      await daemonPid(host),
      await runningContainers(host),
      await host.output("systemctl cat containerd; find /usr/local -type f -exec sha256sum {} + | sort"),
    ];
    const before = await state();

    const expectNoChange = async () => {
      for (const path of [named, unnamed]) {
        await kkctlJson(["diff", path], { lab });
        expect((await kkctlJson(["apply", path], { lab })).run).toMatchObject({ changedNodes: 0 });
      }
      expect(await state()).toEqual(before);
    };
    await expectNoChange();
    await kkctlJson(["agent", "upgrade", unnamed], { lab });
    await expectNoChange();

    const newer = await releaseFields("2.x");
    await kkctlJson(["apply", await planWith(newer)], { lab });
    expect([await servingVersion(host), await runningContainers(host)]).toEqual([newer.version, ["app"]]);
    expect(await host.exists("/usr/local/static")).toBe(true);
    await kkctlJson(["diff", unnamed], { lab });
  });

  test("its bundle, which has only the dynamic build, sets up a new node", async () => {
    const { lab, host, plan } = await bareHost();
    const containerd = await releaseFields("2.x");
    const bundle = join(await lab.tempDir(), "site.tar");
    await runFirstRelease(["bundle", "export", await plan({ containerd }), "--out", bundle], lab);
    const inside = await plan({ containerd, downloads: undefined });
    await kkctlJson(["apply", inside, "--bundle", bundle], { lab });
    expect(await servingVersion(host)).toBe(containerd.version);
    await kkctlJson(["diff", inside], { lab });
  });

  test("so does its downloads folder, and a bundle is exported from that with a warning", async () => {
    const { lab, host, plan } = await bareHost();
    const containerd = await releaseFields("2.x");
    const path = await plan({ containerd, downloads: { folder: await downloads(lab, { withStatic: false }) } });
    await kkctlJson(["apply", path], { lab });
    expect(await servingVersion(host)).toBe(containerd.version);
    const out = join(await lab.tempDir(), "site.tar");
    const { problems } = await kkctlJson(["bundle", "export", path, "--out", out], { lab, home: tempDir() });
    expect(problems).toMatchObject([{ severity: "warning", message: expect.stringContaining("containerd-static-") }]);
    expect(await run(["tar", "--list", "--file", out])).toMatch(/\/containerd-[\d.]+-linux-amd64\.tar\.gz/);
  });
});
