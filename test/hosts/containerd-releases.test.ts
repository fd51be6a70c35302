import { cp, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { newContainerd, runcArtifact } from "../../compile/runtimes/containerd/releases.ts";
import { digestOf, hexOf } from "../../shared/blobs/digest.ts";
import { kkctlJson } from "../support/bundles.ts";
import { createLab, describeLab, downloadsFolder } from "../support/index.ts";
import {
  daemonPid,
  releaseFields,
  runContainer,
  runningContainers,
  servingVersion,
  withPlan,
} from "../support/runtimes.ts";

describeLab("going back from containerd 2.x on a host that has 1.7 of its own", () => {
  let lab, host, older, newer, pid;
  const run = (command, containerd, status, spec = {}) =>
    withPlan(lab, command, { spec: { containerd, ...spec } }, status);

  async function expectRefused({ problems }) {
    expect(problems).toMatchObject([{ nodes: ["n1"], message: expect.stringMatching(/containerd 1.*moby\/later/s) }]);
    expect(problems[0].message).not.toContain("earlier");
    expect([await servingVersion(host), await daemonPid(host)]).toEqual([newer.version, pid]);
    expect(await host.output("/usr/local/bin/containerd --version")).toContain(newer.version.slice(1));
    expect(await runningContainers(host)).toEqual(["earlier", "later"]);
    return problems[0];
  }

  beforeAll(async () => {
    lab = await createLab();
    [host, older, newer] = await Promise.all([
      lab.up("n1", { variant: "containerd-1.7" }),
      releaseFields("1.7"),
      releaseFields("2.x"),
    ]);
    await host.exec(runContainer("earlier"));
    await run("apply", older);
    await run("apply", newer);
    await host.exec(runContainer("later"));
    pid = await daemonPid(host);
  });
  afterAll(() => lab?.destroy());

  test("is refused by containerd.version, in a diff too", async () => {
    await expectRefused(await run("diff", older, 2));
    await expectRefused(await run("apply", older, 2));
  });

  test("is refused by a rollback", async () => {
    await expectRefused(await kkctlJson(["rollback", "--yes"], { lab, status: 2 }));
  });

  test("is refused by a plan that gives kkctl's containerd up", async () => {
    await expectRefused(await run("apply", { source: "package" }, 2));
    await expectRefused(await run("apply", undefined, 2));
  });

  test("is refused by a reset, which succeeds after the remedy and spares what 1.7 started", async () => {
    const reset = (status) => kkctlJson(["reset", "--confirm", "lab"], { lab, status });
    const { remedy } = await expectRefused(await reset(2));
    await host.exec(/`(ctr [^`]+)`/.exec(remedy)[1].replace("NAMESPACE", "moby").replace("ID", "later"));
    await reset(0);
    expect(await servingVersion(host)).toBe(older.version);
    expect(await runningContainers(host)).toEqual(["earlier"]);
  });
});

describeLab("a download that matches its checksum and is not the program that it is named as", () => {
  let lab, host, folder, older, newer;
  const apply = (containerd, status) => withPlan(lab, "apply", { spec: { containerd, downloads: { folder } } }, status);
  /** Puts this in the place of a release's file, with a checksum to match. */
  async function publish(key, checksumKey, content) {
    await writeFile(join(folder, key), content);
    await writeFile(join(folder, checksumKey), hexOf(digestOf(content)));
  }

  beforeAll(async () => {
    lab = await createLab();
    [host, older, newer] = await Promise.all([lab.up("n1"), releaseFields("1.7"), releaseFields("2.x")]);
    folder = await lab.tempDir("downloads");
    await cp(join(await downloadsFolder(), "github.com"), join(folder, "github.com"), {
      recursive: true,
      dereference: true,
    });
    await apply(older);
  });
  afterAll(() => lab?.destroy());

  test("fails the run and is taken back, if it is a runc that does not run", async () => {
    const { key, checksumKey } = runcArtifact(newer.runcVersion.slice(1), "amd64");
    await publish(key, checksumKey, (await readFile(join(folder, key))).subarray(0, 1_000_000));
    const { problems } = await apply({ ...older, runcVersion: newer.runcVersion }, 1);
    expect(problems[0].message).toContain("/usr/local/sbin/runc does not run");
    await host.exec(runContainer("after"));
  });

  test("fails the run, if it is another release of containerd", async () => {
    const [was, is] = [older, newer].map(({ version }) => newContainerd(version.slice(1), "amd64"));
    await publish(is.key, is.checksumKey, await readFile(join(folder, was.key)));
    const { problems } = await apply({ ...older, version: newer.version }, 1);
    expect(problems[0].message).toContain(`is release ${older.version.slice(1)}`);
    expect(await servingVersion(host)).toBe(older.version);
  });
});
