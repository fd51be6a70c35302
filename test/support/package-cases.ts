import { expect, it } from "vitest";
import { step } from "../../compile/core/steps.ts";
import { eventually, type Host } from "../lab/index.ts";
import type { LabAgent } from "./lab-agent.ts";

/** Takes `name` or `name=version`. */
export function packages(names: string[], options = {}) {
  const entries = names.map((entry) => entry.split("=")).map(([name, version]) => ({ name, version }));
  return step(`packages:${entries[0]?.name}`, { case: "packages", value: { packages: entries, ...options } });
}

const versionOn = (host: Host, name: string) => host.output(["cat", `/usr/share/${name}/version`], { check: false });

const DNF_LOCK_HOLDER = `import dnf, dnf.lock, os, sys
with dnf.lock.build_rpmdb_lock(dnf.Base().conf.persistdir, False): os.system(sys.argv[1])`;

/** What every package manager must do. `nodes[manager]` has its host and agent by the time that they run. */
export function packageCases(
  manager: "apt" | "dnf" | "dnf5",
  nodes: Record<typeof manager, { host: Host; agent: LabAgent }>,
) {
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
      // This one waits at its question.
      dnf5: [
        "sh",
        "-c",
        `(while test -e /run/gate; do sleep 0.1; done; echo y) | dnf5 reinstall lab-hello 2>&1 |
            while read -r line; do case $line in "Repositories loaded"*) touch /run/waiting ;; esac; done`,
      ],
    }[manager];
    await host.exec(["touch", "/run/gate"]);
    const holding = host.exec(holder);
    await eventually(() => host.exists("/run/waiting"));

    const { failure } = await agent.run([packages(["lab-versioned=2.0"], { lockTimeoutSeconds: 1 })]);
    expect(failure?.code).toBe("package-locked");
    expect(failure?.message).toMatch(new RegExp(`^${manager === "dnf5" ? manager : holder[0]} \\(pid \\d+\\)`));
    const openGate = (line: string) => line.startsWith("waiting up to") && host.exec(["rm", "-f", "/run/gate"]);
    await agent.apply([packages(["lab-versioned=2.0"])], openGate);
    await holding;
    expect(await versionOn(host, "lab-versioned")).toBe("2.0");
  });
}
