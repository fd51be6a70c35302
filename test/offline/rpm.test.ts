import { join } from "node:path";
import { execa } from "execa";
import { afterAll, expect, test } from "vitest";
import { PACKAGES_URL } from "../lab/services/packages.ts";
import { kkctlJson } from "../support/bundles.ts";
import { createLab, describeLab, labPlan, natsServerPath } from "../support/index.ts";
import { copyTree, rpmExportTools } from "../support/package-sources.ts";

describeLab("packages for dnf", () => {
  let lab;
  afterAll(() => lab?.destroy());

  test("are gathered with their dependencies, refused if unsigned, and installed with no repository", async () => {
    lab = await createLab();
    const [outside, node] = await Promise.all([
      lab.up("outside", { variant: "dnf" }),
      lab.up("n1", { variant: "dnf" }),
    ]);
    for (const host of lab.hosts) await host.exec("echo 127.0.1.1 $(hostname) >>/etc/hosts");
    await node.exec("rm /etc/os-release; printf 'ID=rocky\\nID_LIKE=rhel\\nVERSION_ID=9.4\\n' >/etc/os-release");
    await copyTree(outside, await rpmExportTools(), ["usr/bin", "usr/lib"], "/");
    await copyTree(outside, join(import.meta.dirname, "../.."), ["dist", "deploy", "LICENSE"], "/opt/kkctl");
    await outside.copyIn(process.execPath, "/usr/local/bin/node");
    await outside.copyIn(await natsServerPath(), "/usr/local/bin/nats-server");

    const planWith = (repository, other = {}) => {
      const distribution = {
        os: "rocky",
        version: "9",
        repositories: [{ url: `${PACKAGES_URL}/rpm`, ...repository }],
      };
      const spec = {
        packages: ["lab-needs-hello"],
        downloads: { folder: "/opt" },
        bundle: { distributions: [{ ...distribution, ...other }] },
      };
      return labPlan(lab, { hosts: [node], spec });
    };
    const exportOutside = async ({ yaml }) =>
      outside.exec(["node", "/opt/kkctl/dist/kkctl.mjs", "bundle", "export", "-", "--out", "/root/site.tar"], {
        input: yaml,
        check: false,
      });
    expect((await exportOutside(await planWith({}))).stderr).toMatch(/are not signed:\n\s*lab-hello/);
    // With no repositories named, apt's own on the exporting machine serve.
    expect(
      (await exportOutside(await planWith({}, { os: "debian", version: "13", repositories: [] }))).stderr,
    ).toContain("debian 13 on amd64: 3 files");
    const plan = await planWith({ trusted: true });
    expect(await exportOutside(plan)).toMatchObject({ exitCode: 0 });

    const bundle = join(await lab.tempDir(), "site.tar");
    const [program, ...args] = outside.entry();
    await execa(program, [...args, "cat", "/root/site.tar"], { stdout: { file: bundle }, buffer: false });
    await node.exec("rm /etc/yum.repos.d/*.repo");
    await kkctlJson(["apply", plan.path, "--bundle", bundle], { lab });
    expect(await node.output(["rpm", "-q", "lab-hello"])).toContain("lab-hello-1.0");
  });
});
