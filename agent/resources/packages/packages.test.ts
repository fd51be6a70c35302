import { describe, expect, test } from "vitest";
import { folderHost, scriptedContext } from "../../../test/support/folder-host.ts";
import { findInstalled, parseDpkgStatus, readDpkgStatus } from "./apt.ts";
import { packages } from "./index.ts";
import { lockIn } from "./manager.ts";
import { hasVersion, parseRpmQuery, rpmManager } from "./rpm.ts";

const entry = (name, { status = "install ok installed", arch = "amd64", version = "1.0", more = "" } = {}) =>
  `Package: ${name}\nStatus: ${status}\nArchitecture: ${arch}\nVersion: ${version}\n${more}\n`;

describe("dpkg's database", () => {
  const entries = parseDpkgStatus(
    [
      entry("dpkg", { more: "Description: a tool\n Package: in-a-description\n Version: 9\n" }),
      entry("containerd.io", { version: "1:1.7-1", more: "Provides: containerd (= 1.7), runc\n" }),
      entry("removed", { status: "deinstall ok config-files" }),
      entry("unpacked", { status: "install ok unpacked", more: "Provides: half\n" }),
      entry("triggered", { status: "hold ok triggers-pending" }),
      entry("foreign", { arch: "i386" }),
    ].join(""),
  );

  test.each([
    ["dpkg", "", { name: "dpkg", version: "1.0", satisfies: true }],
    ["dpkg:amd64", "1.0", { name: "dpkg", version: "1.0", satisfies: true }],
    ["containerd.io", "1.7-1", { name: "containerd.io", version: "1:1.7-1", satisfies: false }],
    ["runc", "", { name: "containerd.io", version: "1:1.7-1", satisfies: true }],
    ["triggered", "", { name: "triggered", version: "1.0", satisfies: true }],
    ["foreign:i386", "", { name: "foreign:i386", version: "1.0", satisfies: true }],
    ["containerd", "1:1.7-1", undefined],
    ...["foreign", "removed", "unpacked", "half", "in-a-description"].map((name) => [name, "", undefined]),
  ])("%s %s", (name, version, expected) => {
    expect(findInstalled({ name, version }, entries)).toEqual(expected);
  });

  test("changes that dpkg has not yet merged count", async () => {
    const host = folderHost({
      "/var/lib/dpkg/status": entry("a"),
      "/var/lib/dpkg/updates/0000": entry("a", { status: "install ok unpacked", version: "2.0" }),
      "/var/lib/dpkg/updates/tmp.i": entry("b"),
    });
    expect(await readDpkgStatus(host)).toMatchObject([{ name: "a", version: "2.0", usable: false }]);
  });

  test("a hold that a crash lost is a difference, and is put back with nothing installed", async () => {
    const context = scriptedContext({
      "/usr/bin/apt-get": "",
      "/var/lib/dpkg/status": entry("dpkg"),
      "/var/lib/kkctl/packages.json": '{"installed":{},"holds":["dpkg"]}',
    });
    const spec = { packages: [{ name: "dpkg", version: "" }] };
    const state = await packages.observe(spec, context);
    expect(packages.compare(spec, state)).toEqual({ summary: "hold dpkg again" });
    await packages.apply(spec, state, context);
    expect(context.ran).toEqual(["apt-mark hold -- dpkg"]);
  });
});

describe("rpm", () => {
  test("a version may leave out the epoch and the release, and nothing else", () => {
    const [found] = parseRpmQuery("package b is not installed\na\tx86_64\t2\t1.10\t3.el9\n");
    const versions = ["", "1.10", "1.10-3.el9", "2:1.10", "2:1.10-3.el9", "1.1", "1.10-3", "1:1.10"];
    expect(versions.filter((version) => hasVersion(found, version))).toEqual(versions.slice(0, 5));
  });

  test("yum is told to downgrade what its install passed over", async () => {
    const context = scriptedContext({}, async ([tool]) => (tool === "rpm" ? { stdout: "a\tnoarch\t0\t2.0\t1\n" } : {}));
    await rpmManager("yum").install([{ name: "a", version: "1.0" }], context);
    expect(context.ran.at(-1)).toMatch(/^yum .* downgrade a-1\.0$/);
  });

  test("a broken database is not taken for missing packages", async () => {
    const context = scriptedContext({}, async () => ({ exitCode: 1, stderr: "error: rpmdb open failed" }));
    await expect(rpmManager("dnf").query([{ name: "a", version: "" }], context)).rejects.toThrow("rpmdb open failed");
  });
});

test.each([
  ["E: Could not get lock /var/lib/dpkg/lock. It is held by process 71 (apt)", { pid: 71, path: "/var/lib/dpkg/lock" }],
  ["E: Could not get lock /var/lib/dpkg/lock - open (11: Resource temporarily", { path: "/var/lib/dpkg/lock" }],
  ["dpkg: error: dpkg frontend lock was locked by another process with pid 72", { pid: 72 }],
  ["metadata already locked by 73", { pid: 73 }],
  ["Existing lock /var/run/yum.pid: another copy is running as pid 74.", { pid: 74 }],
  [
    "Waiting for a lock on the system repository. The following processes are currently accessing it:\n75\tdnf",
    { pid: 75 },
  ],
  ["Transaction failed: Failed to obtain rpm transaction lock. Another transaction is in progress.", {}],
  ["E: Could not open lock file /var/lib/dpkg/lock - open (13: Permission denied)", undefined],
])("the lock in %j", (output, expected) => {
  expect(lockIn(output)).toEqual(expected);
});
