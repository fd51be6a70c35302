import { existsSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { ENCRYPTION_CONFIG } from "../../shared/encryption.ts";
import { startS3 } from "../lab/services/s3.ts";
import {
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  LabCluster,
  runKkctl,
  startRegistry,
  VERSIONS,
  webPod,
  webService,
} from "../support/index.ts";

const [OLD, NEW] = [VERSIONS.previousKubernetes, VERSIONS.kubernetes];
const WAIT = { timeout: 120_000, interval: 1000 };
const PASSPHRASE = "a long enough passphrase";

// The tests share one cluster and run in order. Its coordinator survives.
describeLab("the loss of a cluster's only control plane", () => {
  let lab, cluster, s3, file, cp, w1;

  const json = async (...args) => {
    const options = { lab, env: { KKCTL_PASSPHRASE: PASSPHRASE }, timeout: 12 * 60_000 };
    const { exitCode, stdout, stderr } = await runKkctl([...args, "-o", "json"], options);
    return { exitCode, stderr, ...JSON.parse(stdout) };
  };
  const restore = async (edit?) => json("restore", file, await cluster.planFile(edit), "--confirm", "lab");

  beforeAll(async () => {
    const folder = await downloadsFolder([OLD, NEW]);
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD, NEW] });
    [s3, file] = [await startS3(lab), join(await lab.tempDir(), "lab.backup")];
    [cp, w1] = [await lab.up("cp", { variant: "containerd" }), await lab.up("w1", { variant: "containerd" })];
    const kubernetes = { encryption: { enabled: true }, etcd: { backup: { s3: s3.fields, passphrase: PASSPHRASE } } };
    cluster = new LabCluster(lab, {
      hosts: [cp, w1],
      kubernetes: OLD,
      registry,
      spec: { downloads: { folder }, kubernetes },
    });
    await cluster.apply();
    await cluster.kubectl(["create", "secret", "generic", "db", "--from-literal=password=hunter2"]);
  });

  afterAll(() => lab?.destroy());

  it("makes no backup and no reboot while the keys for Secrets are only in memory", async () => {
    await cp.exec(["mv", ENCRYPTION_CONFIG, "/root/keys"]);
    expect(await json("backup", "--out", file)).toMatchObject({ exitCode: 1 });
    expect(await cp.exec("systemctl start kkctl-etcd-backup", { check: false })).toMatchObject({ exitCode: 1 });
    expect([existsSync(file), await s3.keys()]).toEqual([false, []]);
    expect(await json("reboot", "cp")).toMatchObject({ exitCode: 2, run: { changedNodes: 0 } });
    await cp.exec(["mv", "/root/keys", ENCRYPTION_CONFIG]);
  });

  it("writes the file although the bucket is down, and says so in status", async () => {
    await s3.stop();
    expect(await json("backup", "--out", file)).toMatchObject({ exitCode: 0, problems: [{ code: "s3-failed" }] });
    expect((await cluster.kkctl("status")).stdout).toContain("the node's last backup was not sent");
  });

  it("restores at a new address and at the worker's newer version, and finishes when it is run again", {
    timeout: 30 * 60_000,
  }, async () => {
    await cluster.apply({ kubernetes: NEW });
    await lab.remove(cp);
    cluster.plan.hosts = [await lab.up("cp", { variant: "containerd" }), w1];
    expect(await restore({ kubernetes: OLD })).toMatchObject({ exitCode: 2 });
    expect(await restore()).toMatchObject({ exitCode: 1, problems: [{ code: "s3-failed" }] });
    const { exitCode, stderr } = await restore({ spec: { kubernetes: { etcd: { backup: { s3: undefined } } } } });
    expect(exitCode, stderr).toBe(0);

    expect(await cluster.kubectl(["get", "secret", "db", "-o=jsonpath={.data.password}"])).toBe(btoa("hunter2"));
    await cluster.create(webPod("web", "w1"), webService("web"));
    const address = await cluster.kubectl(["get", "service", "web", "-o=jsonpath={.spec.clusterIP}"]);
    expect(await eventually(() => w1.output(["curl", "-sfm2", `http://${address}:8080`]), WAIT)).toBe("web");
  });

  it("takes hosts that are all new once the coordinator has forgotten the old ones", async () => {
    for (const host of [...lab.hosts]) await lab.remove(host);
    cluster.plan.hosts = [
      await lab.up("cp", { variant: "containerd", octet: 21 }),
      await lab.up("w1", { variant: "containerd" }),
    ];
    const reset = await json("reset", "--confirm", "lab", "--skip-unreachable");
    expect(reset.exitCode, reset.stderr).toBe(0);
    const { exitCode, stderr } = await restore({ spec: { kubernetes: { etcd: { backup: { s3: undefined } } } } });
    expect(exitCode, stderr).toBe(0);
    expect(await cluster.readiness()).toEqual({ cp: "True", w1: "True" });
  });
});
