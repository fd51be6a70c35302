import { afterAll, beforeAll, describe, expect, it } from "vitest";
import { createLab, describeLab, type Lab } from "../support/index.ts";
import { startLabAgent } from "../support/lab-agent.ts";
import { packageCases, packages } from "../support/package-cases.ts";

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

  describe.each(["apt", "dnf"])("with %s", (manager) => packageCases(manager, nodes));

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
