import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { patchStep } from "../../compile/graph/maintenance.ts";
import { programPackageSteps } from "../../compile/host/packages.ts";
import { modulePackageSteps } from "../../compile/host/settings.ts";
import { packageFile } from "../../shared/product.ts";
import { PACKAGES_URL } from "../lab/services/packages.ts";
import { kkctlJson } from "../support/bundles.ts";
import { createLab, describeLab, labPlan, natsServerPath, serveFolder } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";
import { packageCases, packages } from "../support/package-cases.ts";
import { copyTree, dnf5Tools, redHatRepository, rpmExportTools, rpmUpdates } from "../support/package-sources.ts";

const pose = (host, id, version) =>
  host.exec(`rm -f /etc/os-release; printf 'ID="${id}"\\nVERSION_ID="${version}"\\n' >/etc/os-release`);
const repo = (host, name, url) =>
  host.writeFile(`/etc/yum.repos.d/${name}.repo`, `[${name}]\nname=${name}\nbaseurl=${url}\ngpgcheck=0\n`);
const targetOf = (host) => ({
  facts: { owned: [], host: { packageManager: "dnf", programs: {}, ...host } },
  node: {},
  resolved: {},
});

describeLab("the Red Hat family", () => {
  let lab, redHat;
  const nodes = {};

  async function upWith(manager, name, octet?) {
    const host = await lab.up(name, { variant: manager === "dnf" ? "dnf" : "bare", octet });
    const [tools, folders] =
      manager === "dnf" ? [rpmExportTools, ["usr/bin", "usr/lib", "etc/dnf"]] : [dnf5Tools, ["usr", "etc/dnf"]];
    await copyTree(host, await tools(), folders, "/");
    await host.exec("echo 127.0.1.1 $(hostname) >>/etc/hosts");
    // Debian turns this plugin on. Red Hat has it in a package of its own.
    await host.writeFile("/etc/dnf/plugins/local.conf", "[main]\nenabled=false\n");
    await pose(host, "fedora", "43");
    await repo(host, "lab", `${PACKAGES_URL}/rpm`);
    return host;
  }

  beforeAll(async () => {
    lab = await createLab();
    redHat = await serveFolder(lab, await redHatRepository());
    for (const manager of ["dnf", "dnf5"]) {
      const host = await upWith(manager, manager);
      await repo(host, "red-hat", redHat.url);
      nodes[manager] = { host, agent: await startLabAgent(lab, host) };
    }
  });
  afterAll(async () => {
    for (const { agent } of Object.values(nodes)) agent.close();
    await lab?.destroy();
  });

  describe("with dnf5, as with the others", () => packageCases("dnf5", nodes));

  describe.each(["dnf", "dnf5"])("with %s", (manager) => {
    const installed = (pattern) => nodes[manager].host.output(`rpm -qa '${pattern}' | sort`);

    it("gives Rocky 9 the nftables build of iptables, where the plain name gives the legacy one", async () => {
      const { host, agent } = nodes[manager];
      await agent.apply([packages(["iptables"])]);
      expect(await installed("iptables*")).toBe("iptables-legacy-1.8.10-1.noarch");
      await host.exec("rpm --erase iptables-legacy");
      await agent.apply(programPackageSteps(targetOf({ osId: "rocky", osVersion: "9.5" }), ["iptables"]));
      expect(await installed("iptables*")).toBe("iptables-nft-1.8.10-1.noarch");
    });

    it("patches: security updates alone, then all but the runtime's and what needs those", async () => {
      const { host, agent } = nodes[manager];
      const surveyed = { plan: { spec: { packages: [] } } };
      const patch = (securityOnly, refresh = false) => [patchStep(surveyed, { securityOnly }, { refresh })];
      const preview = (securityOnly) => agent.client.inspect({ steps: patch(securityOnly, true) });
      const listed = ({ changes }) =>
        changes.flatMap(({ packages }) => packages.map(({ name, from, to }) => `${name} ${from}>${to}`));
      const pending = async () => (await agent.client.getNodeState({})).facts.upkeep.securityUpdates?.packages.sort();
      await host.exec("mv /etc/yum.repos.d/lab.repo /tmp");
      onTestFinished(() => host.exec("mv /tmp/lab.repo /etc/yum.repos.d; rm /etc/yum.repos.d/updates.repo"));
      expect((await preview(true)).problems).toMatchObject([{ code: "host-unsupported" }]);
      await repo(host, "updates", "http://127.0.0.1:9/");
      expect((await preview(false)).problems).toMatchObject([{ code: "package-unavailable" }]);

      await copyTree(host, await rpmUpdates(), ["old"], "/srv");
      await host.exec("rpm --install /srv/old/noarch/*.rpm");
      await repo(host, "updates", `${(await serveFolder(lab, await rpmUpdates())).url}/new`);
      const all = listed(await preview(false));
      expect(await pending()).toEqual(["containerd.io", "fixed"]);
      expect(listed(await preview(true))).toEqual(["fixed 1.0-1>2.0-1"]);
      await agent.apply(patch(true));
      expect([await installed("fixed"), await installed("plain")]).toEqual([
        "fixed-2.0-1.noarch",
        "plain-1.0-1.noarch",
      ]);
      expect(await pending()).toEqual(["containerd.io"]);

      expect(all.sort()).toEqual([
        expect.stringMatching(/^a-package-whose.*transaction 1.0-1>3:2.0-1$/),
        ...["fixed 1.0-1>2.0-1", "newcomer >1.0-1", "plain 1.0-1>2.0-1"],
      ]);
      await agent.apply(patch(false));
      expect(await installed("containerd*")).toBe("containerd.io-1.0-1.noarch");
      expect(await installed("plain")).toBe("plain-2.0-1.noarch");
      expect(listed(await preview(false))).toEqual([]);
    });

    it("installs the extra modules of the running kernel, and follows a reboot into another", async () => {
      const { agent } = nodes[manager];
      const stepsFor = (release) => modulePackageSteps(targetOf({ kernel: `6.12.0-${release}.x86_64` }));
      await agent.apply(stepsFor("55.9.1.el10_0"));
      expect(await installed("kernel*")).toBe("kernel-modules-extra-6.12.0-55.9.1.el10_0.noarch");
      await agent.apply(stepsFor("124.8.1.el10_1"));
      expect((await installed("kernel*")).split("\n")).toHaveLength(2);
      expect(await agent.diff(stepsFor("55.9.1.el10_0"))).toEqual([]);

      const { failure } = await agent.run(stepsFor("1.el10_0"));
      expect(failure).toMatchObject({ code: "package-unavailable", remedy: expect.stringContaining("reboot") });
      expect((await agent.release(stepsFor("55.9.1.el10_0")[0], true)).failure).toBeUndefined();
      expect(await installed("kernel*")).toBe("");
    });

    describe("a bundle", () => {
      const planWith = (node, names, distribution) =>
        labPlan(lab, {
          name: manager,
          hosts: [node],
          spec: { packages: names, downloads: { folder: "/opt" }, bundle: { distributions: [distribution] } },
        });
      const exported = ({ yaml }) =>
        nodes[manager].host.exec(["node", "/srv/dist/kkctl.mjs", "bundle", "export", "-", "--out", "/root/site.tar"], {
          input: yaml,
          check: false,
        });

      beforeAll(async () => {
        const { host } = nodes[manager];
        await copyTree(host, packageFile("."), ["dist", "deploy", "LICENSE"], "/srv");
        await host.copyIn(process.execPath, "/usr/local/bin/node");
        await host.copyIn(await natsServerPath(), "/usr/local/bin/nats-server");
        await host.copyIn(join(await redHatRepository(), "key.asc"), "/root/key.asc");
      });

      it("takes signed packages, refuses unsigned ones, and installs with no repository", async () => {
        const node = await upWith(manager, `${manager}-inside`, manager === "dnf" ? 21 : 22);
        await pose(node, "rocky", "8.10");
        await node.exec("rm /etc/yum.repos.d/*.repo");
        const rocky = (url) => ({ os: "rocky", version: "8", repositories: [{ url, keyring: "/root/key.asc" }] });
        const unsigned = await exported(await planWith(node, ["lab-hello"], rocky(`${PACKAGES_URL}/rpm`)));
        expect(unsigned.stderr).toMatch(/are not signed:\n\s*lab-hello/);

        // dnf5 5.4 finds no platform for RHEL 8's modules, even if it is told one.
        const [name, brought] =
          manager === "dnf" ? ["needs-container-selinux", "container-selinux"] : ["iptables-nft", "iptables-nft"];
        const plan = await planWith(node, [name], rocky(redHat.url));
        const { exitCode, stderr } = await exported(plan);
        expect(exitCode, stderr).toBe(0);
        const bundle = join(await lab.tempDir(), "site.tar");
        const [program, ...args] = nodes[manager].host.entry();
        await execa(program, [...args, "cat", "/root/site.tar"], { stdout: { file: bundle }, buffer: false });
        await kkctlJson(["apply", plan.path, "--bundle", bundle], { lab });
        expect(await node.output(["rpm", "-q", brought])).toMatch(/\.noarch$/);
        await lab.remove(node);
      });

      it("goes by the exporting machine's own $releasever where it uses that machine's repositories", async () => {
        const { host } = nodes[manager];
        await pose(host, "amzn", "2023");
        await host.exec("rm /etc/yum.repos.d/*.repo; rpmkeys --import /root/key.asc");
        await host.writeFile("/etc/dnf/vars/releasever", "2023.9.20251208\n");
        await copyTree(host, await redHatRepository(), ["."], "/srv/2023.9.20251208");
        await repo(host, "amazonlinux", "file:///srv/$releasever");
        const { stderr } = await exported(await planWith(host, ["iptables-nft"], { os: "amzn", version: "2023" }));
        expect(stderr).toContain("packages for amzn 2023 on amd64: ");
      });
    });
  });
});
