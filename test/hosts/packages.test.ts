import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { step } from "../../coordinator/compile/steps.ts";
import { createLab, describeLab, eventually, type Lab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";

/** Takes `name` or `name=version`. */
function packages(names, options = {}) {
  const entries = names.map((entry) => entry.split("=")).map(([name, version]) => ({ name, version }));
  return step(`packages:${names[0].split("=")[0]}`, { case: "packages", value: { packages: entries, ...options } });
}

describeLab("packages", () => {
  let lab: Lab;
  const nodes = {};

  beforeAll(async () => {
    lab = await createLab();
    const [apt, dnf] = await Promise.all([lab.up("apt"), lab.up("dnf", { variant: "dnf" })]);
    await dnf.exec("rm /etc/os-release; printf 'ID=rocky\\nID_LIKE=rhel\\nVERSION_ID=9\\n' >/etc/os-release");
    for (const host of [apt, dnf]) nodes[host.name] = { host, agent: await startLabAgent(lab, host) };
  });

  afterAll(async () => {
    for (const { agent } of Object.values(nodes)) agent.close();
    await lab?.destroy();
  });

  const versionOn = (host, name) => host.output(["cat", `/usr/share/${name}/version`], { check: false });

  describe.each(["apt", "dnf"])("with %s", (manager) => {
    it("installs a package with what it needs, once, and says that this cannot be undone", async () => {
      const { host, agent } = nodes[manager];
      const steps = [packages(["lab-needs-hello"])];
      const { changes } = await agent.client.inspect({ steps });
      expect(changes).toMatchObject([{ summary: "install lab-needs-hello", irreversible: true }]);
      await agent.apply(steps);
      expect(await versionOn(host, "lab-hello")).toBe("1.0");
      expect(await agent.apply(steps)).toMatchObject({ changes: [], log: [] });
    });

    it("moves to a pinned version, down as well as up, with no refresh of the lists", async () => {
      const { host, agent } = nodes[manager];
      for (const version of ["2.0", "1.0"]) {
        const { log } = await agent.apply([packages([`lab-versioned=${version}`])]);
        expect(await versionOn(host, "lab-versioned")).toBe(version);
        expect(log).not.toContain("refreshing the package lists");
      }
      expect(await agent.diff([packages(["lab-versioned"])])).toEqual([]);
    });

    it("reports a conflict and removes nothing", async () => {
      const { host, agent } = nodes[manager];
      await agent.apply([packages(["lab-left"])]);
      const { failure } = await agent.run([packages(["lab-right"])]);
      expect(failure).toMatchObject({ code: "package-conflict", message: expect.stringContaining("lab-left") });
      expect(await versionOn(host, "lab-left")).toBe("1.0");
    });

    it("names a package that no repository has", async () => {
      const { failure } = await nodes[manager].agent.run([packages(["lab-hell."])]);
      expect(failure).toMatchObject({ code: "package-unavailable", message: expect.stringContaining("lab-hell.") });
    });

    it("keeps a package that leaves the plan, and purges only those that it installed", async () => {
      const { host, agent } = nodes[manager];
      expect((await agent.release(packages(["lab-left"]))).failure).toBeUndefined();
      expect(await versionOn(host, "lab-left")).toBe("1.0");

      const both = packages(["lab-needs-hello", "lab-hello"]);
      await agent.apply([both]);
      expect((await agent.release(both, true)).failure).toBeUndefined();
      expect([await versionOn(host, "lab-needs-hello"), await versionOn(host, "lab-hello")]).toEqual(["", "1.0"]);
    });

    it("purges nothing that another package needs", async () => {
      const { host, agent } = nodes[manager];
      await host.exec(manager === "apt" ? "dpkg --purge lab-hello" : "rpm --erase lab-hello");
      await agent.apply([packages(["lab-hello"]), packages(["lab-needs-hello"])]);
      expect((await agent.release(packages(["lab-hello"]), true)).failure?.code).toBe("package-conflict");
      expect(await versionOn(host, "lab-needs-hello")).toBe("1.0");
    });

    it("waits for a lock to its deadline, names the holder, and goes on once it is free", async () => {
      const { host, agent } = nodes[manager];
      // Each tool takes its lock and then waits at a hook for as long as the gate is there.
      const wait = "touch /run/waiting; while test -e /run/gate; do sleep 0.1; done";
      const holder = {
        apt: ["apt-get", "reinstall", "--yes", "-o", `DPkg::Pre-Invoke::=${wait}`, "lab-hello"],
        dnf: ["python3", "-c", DNF_LOCK_HOLDER, wait],
      }[manager];
      await host.exec(["touch", "/run/gate"]);
      const holding = host.exec(holder);
      await eventually(() => host.exists("/run/waiting"));

      const { failure } = await agent.run([packages(["lab-versioned=2.0"], { lockTimeoutSeconds: 1 })]);
      expect(failure?.code).toBe("package-locked");
      expect(failure.message).toMatch(new RegExp(`^${holder[0]} \\(pid \\d+\\)`));
      const openGate = (line) => line.startsWith("waiting up to") && host.exec(["rm", "-f", "/run/gate"]);
      await agent.apply([packages(["lab-versioned=2.0"])], openGate);
      await holding;
      expect(await versionOn(host, "lab-versioned")).toBe("2.0");
    });
  });

  describe("with apt alone", () => {
    /** Adds a package to a repository in a folder of the host. `files` are by their paths in the package. */
    async function publish(name, version, { control = "", files = {} } = {}) {
      const { host } = nodes.apt;
      const root = `/tmp/${name}-${version}`;
      const fields = `Package: ${name}\nVersion: ${version}\nArchitecture: all\nMaintainer: lab\nDescription: lab\n${control}`;
      await host.writeFile(`${root}/DEBIAN/control`, fields);
      for (const [path, text] of Object.entries(files)) {
        await host.writeFile(`${root}/${path}`, text, text.startsWith("#!") ? 0o755 : 0o644);
      }
      const file = `${name}_${version}.deb`;
      await host.exec(`set -e; mkdir -p /srv/apt; cd /srv/apt; dpkg-deb --build ${root} ${file}
        echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list.d/local.list
        { cat ${root}/DEBIAN/control; echo "Filename: ${file}"; echo "Size: $(stat -c %s ${file})"
          echo "SHA256: $(sha256sum <${file} | cut -c-64)"; echo; } >>Packages`);
    }

    it("has a hold back afterwards, on failure too", async () => {
      const { host, agent } = nodes.apt;
      await host.exec("apt-mark hold lab-versioned");
      await agent.apply([packages(["lab-versioned=1.0"])]);
      expect(await host.output("apt-mark showhold")).toBe("lab-versioned");

      const postinst = "#!/bin/sh\ntest -e /run/mended || { echo no licence key >&2; exit 1; }\n";
      await publish("lab-versioned", "3.0", { files: { "DEBIAN/postinst": postinst } });
      const { failure } = await agent.run([packages(["lab-versioned=3.0"])]);
      expect(failure?.message).toContain("no licence key");
      expect(await host.output("apt-mark showhold")).toBe("lab-versioned");

      await host.exec("touch /run/mended");
      await agent.apply([packages(["lab-versioned=3.0"])]);
      expect(await host.output("apt-mark showhold")).toBe("lab-versioned");
    });

    it("does not move a held package that the plan does not name", async () => {
      const { host, agent } = nodes.apt;
      await publish("lab-versioned", "4.0");
      await publish("lab-demanding", "1.0", { control: "Depends: lab-versioned (>= 4.0)\n" });
      expect((await agent.run([packages(["lab-demanding"])])).failure?.code).toBe("package-conflict");
      expect(await host.output("dpkg-query --show lab-versioned")).toBe("lab-versioned\t3.0");
    });

    it("takes a virtual name, and keeps an edited config file through an upgrade", async () => {
      const { host, agent } = nodes.apt;
      const contents = (text) => ({
        control: "Provides: lab-virtual\n",
        files: { "DEBIAN/conffiles": "/etc/lab.conf\n", "etc/lab.conf": text },
      });
      await publish("lab-real", "1.0", contents("first\n"));
      await agent.apply([packages(["lab-virtual"])]);
      await host.writeFile("/etc/lab.conf", "edited\n");
      await publish("lab-real", "2.0", contents("second\n"));
      await agent.apply([packages(["lab-real=2.0"])]);
      expect(await host.readFile("/etc/lab.conf")).toBe("edited\n");
    });

    it("finishes the work of a dpkg that was interrupted", async () => {
      const { host, agent } = nodes.apt;
      const postinst = "#!/bin/sh\ntest -e /run/second-time || { touch /run/second-time; kill -KILL $PPID; }\n";
      await publish("lab-cut-short", "1.0", { files: { "DEBIAN/postinst": postinst } });
      await host.exec("dpkg --install /srv/apt/lab-cut-short_1.0.deb", { check: false });
      const { log } = await agent.apply([packages(["socat"])]);
      expect(log).toContain("dpkg was interrupted earlier: finishing its work first");
      expect(await host.output("dpkg --audit")).toBe("");
    });
  });
});

const DNF_LOCK_HOLDER = `import dnf, dnf.lock, os, sys
with dnf.lock.build_rpmdb_lock(dnf.Base().conf.persistdir, False): os.system(sys.argv[1])`;
