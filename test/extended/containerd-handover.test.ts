import { expect, onTestFinished, test } from "vitest";
import { pullImage } from "../../agent/system/cri/client.ts";
import { CONFIG_FILE, CRI_IMAGES, DROP_IN_FOLDER } from "../../shared/containerd/names.ts";
import { criOf } from "../registries/fixture.ts";
import { kkctlJson } from "../support/bundles.ts";
import { createLab, describeLab, labPlan, startRegistry } from "../support/index.ts";
import { releaseFields, runContainer, runningContainers, servingVersion } from "../support/runtimes.ts";

const RESTART = "systemctl daemon-reload; systemctl reset-failed; systemctl restart containerd";
const OTHER_FOLDER = `[plugins."${CRI_IMAGES}".registry]\nconfig_path = "/etc/other"\n`;

async function labWith(variant) {
  const lab = await createLab();
  onTestFinished(() => lab.destroy());
  const host = await lab.up("n1", { variant });
  const apply = async (spec, status = 0, ...flags) =>
    kkctlJson(["apply", (await labPlan(lab, { spec })).path, ...flags], { lab, status });
  const reset = (status = 0) => kkctlJson(["reset", "--confirm", "lab"], { lab, status });
  /** The container `app` is named or spoken of, and containerd can still run a command in it. */
  async function expectRefused({ problems }, cause) {
    expect(problems).toMatchObject([{ message: expect.stringMatching(cause) }]);
    await host.exec("ctr -n moby tasks exec --exec-id probe app /usr/bin/true");
  }
  return { lab, host, apply, reset, expectRefused };
}

describeLab("a running container", () => {
  test("keeps --purge from removing the package that started it", async () => {
    const { host, apply, expectRefused } = await labWith("bare");
    await apply({ containerd: { source: "package" } });
    await host.exec(runContainer("app"));
    const upstream = { containerd: await releaseFields("2.x") };
    await expectRefused(await apply(upstream, 2, "--purge", "--yes"), /--purge.*moby\/app/);
    await apply(upstream);
    expect(await runningContainers(host)).toEqual(["app"]);
  });

  test("keeps a reset from removing the only containerd, until it has stopped", async () => {
    const { host, apply, reset, expectRefused } = await labWith("bare");
    await apply({ containerd: await releaseFields("2.x") });
    await host.exec(runContainer("app"));
    await expectRefused(await reset(2), /would be removed.*moby\/app/);
    await host.exec("ctr -n moby tasks delete --force app");
    await reset();
    expect(await host.exists("/usr/local/bin/containerd")).toBe(false);
  });

  test("is seen in another state folder, which cannot move either", async () => {
    const { host, apply, expectRefused } = await labWith("containerd-1.7");
    await host.writeFile(CONFIG_FILE, 'version = 2\nstate = "/run/ctd"\n');
    await host.exec(RESTART);
    const containerd = await releaseFields("2.x");
    await apply({ containerd });
    await host.exec(runContainer("app"));
    await expectRefused(await apply({ containerd: await releaseFields("1.7") }, 2), /1\.x.*moby\/app/);
    const moved = await apply({ containerd: { ...containerd, config: { state: "/run/other" } } }, 1);
    await expectRefused(moved, "state cannot move from /run/ctd to /run/other");
  });

  test("keeps the plan's dataDir from being given up", async () => {
    const { host, apply, reset, expectRefused } = await labWith("containerd");
    await apply({ containerd: { dataDir: "/var/lib/elsewhere" } });
    await host.exec(runContainer("app"));
    const cause = /from \/var\/lib\/elsewhere to \/var\/lib\/containerd.*moby\/app/;
    await expectRefused(await reset(2), cause);
    await expectRefused(await apply({ containerd: undefined }, 2), cause);
  });

  test("holds the plan to the folder that a removed drop-in gave it", async () => {
    const { host, apply, expectRefused } = await labWith("containerd");
    await host.writeFile(CONFIG_FILE, 'version = 3\nimports = ["conf.d/*.toml"]\n');
    await host.writeFile("/etc/containerd/conf.d/site.toml", 'version = 3\nroot = "/var/lib/big"\n');
    await host.exec(`${RESTART}; ${runContainer("app")}; rm /etc/containerd/conf.d/site.toml`);
    const refused = await apply({ containerd: {} }, 1);
    await expectRefused(refused, "data cannot move from /var/lib/big");
    await apply({ containerd: { dataDir: /`containerd.dataDir` to (\S+)\./.exec(refused.problems[0].remedy)[1] } });
    expect(await host.output("ctr -n moby containers ls -q")).toBe("app");
  });
});

describeLab("`source: existing`, after kkctl has installed containerd", () => {
  test("says that the node keeps it, and `package` then goes back", async () => {
    const { host, apply } = await labWith("containerd-1.7");
    const [older, newer] = [await releaseFields("1.7"), await releaseFields("2.x")];
    await apply({ containerd: newer });
    expect((await apply({ containerd: { source: "existing" } })).stderr).toContain("`containerd.source: package`");
    expect(await servingVersion(host)).toBe(newer.version);
    await apply({ containerd: { source: "package" } });
    expect(await servingVersion(host)).toBe(older.version);
  });
});

describeLab("the plan's mirror is used by a containerd 2.x", () => {
  const unit = (line) =>
    `[Service]\nEnvironment=FILE=/etc/site.toml\nExecStart=\nExecStart=/usr/bin/containerd ${line}\n`;

  test.each([
    [
      "whose unit names its file in a variable",
      { [`${DROP_IN_FOLDER}/site.conf`]: unit("--config $FILE"), "/etc/site.toml": "version = 3\n" },
      "true",
    ],
    [
      "that was started on another file",
      { [`${DROP_IN_FOLDER}/site.conf`]: unit("--config /etc/site.toml"), "/etc/site.toml": "version = 3\n" },
      `rm ${DROP_IN_FOLDER}/site.conf; systemctl daemon-reload`,
    ],
    [
      "that was started with a drop-in beside config.toml",
      { "/etc/containerd/runtime_x.toml": `version = 3\n${OTHER_FOLDER}` },
      "rm /etc/containerd/runtime_x.toml",
    ],
  ])("%s", async (_, files, afterwards) => {
    const { lab, host, apply } = await labWith("containerd");
    const registry = await startRegistry(lab);
    await registry.pushImage("team/app:1");
    const spec = { mirrors: { "quay.io": [registry.url] }, containerd: { config: undefined } };
    await host.writeFile(CONFIG_FILE, 'version = 3\nimports = ["/etc/containerd/runtime_*.toml"]\n');
    await apply(spec);
    for (const [path, content] of Object.entries<string>(files)) await host.writeFile(path, content);
    await host.exec(`${RESTART}; ${afterwards}`);

    await apply(spec);
    await pullImage("quay.io/team/app:1", criOf(host));
    await kkctlJson(["diff", (await labPlan(lab, { spec })).path], { lab });
  });
});
