import { readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { startS3 } from "../lab/services/s3.ts";
import {
  createLab,
  describeLab,
  eventually,
  LabCluster,
  runKkctl,
  startRegistry,
  VERSIONS,
  webPod,
  webService,
} from "../support/index.ts";

const WAIT = { timeout: 240_000, interval: 1000 };
const PASSPHRASE = "a long enough passphrase";
const SECRET = "the-password-of-the-database";
const CONTROL_PLANE = { roles: ["control-plane"] };

// The tests share one cluster and run in order.
describeLab("the loss of all three control planes and of the coordinator", () => {
  let lab, cluster, s3, folder, overlay, w1, w2, containers;

  const json = async (args, env = {}) => {
    const { exitCode, stdout, stderr } = await runKkctl([...args, "-o", "json"], { lab, env, timeout: 20 * 60_000 });
    return { exitCode, stderr, ...JSON.parse(stdout) };
  };
  const restore = (source, ...flags) => {
    const { accessKey, secretKey, endpoint } = s3.fields;
    const env = { KKCTL_PASSPHRASE: PASSPHRASE, AWS_ACCESS_KEY_ID: accessKey, AWS_SECRET_ACCESS_KEY: secretKey };
    return json(["restore", source, "--s3-endpoint", endpoint, "--s3-ca", s3.ca, ...flags], env);
  };
  const webProcesses = () => Promise.all([w1, w2].map((host) => host.output("pgrep -x httpd")));

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    [s3, folder] = await Promise.all([startS3(lab), lab.tempDir()]);
    const hosts = [];
    for (const name of ["cp1", "cp2", "cp3", "w1", "w2"]) hosts.push(await lab.up(name, { variant: "containerd" }));
    [w1, w2] = hosts.slice(3);
    const backup = { s3: { ...s3.fields, keep: 2 }, passphrase: PASSPHRASE };
    const spec = { kubernetes: { encryption: { enabled: true }, etcd: { backup } }, rollout: { healthTimeout: "3m" } };
    const nodes = { cp2: CONTROL_PLANE, cp3: CONTROL_PLANE, cp4: CONTROL_PLANE };
    cluster = new LabCluster(lab, { hosts, kubernetes: true, registry, nodes, spec });
    await cluster.apply();
    await cluster.kubectl(["create", "secret", "generic", "db", `--from-literal=password=${SECRET}`]);
    await cluster.create(webPod("one", "w1"), webPod("two", "w2"), webService("two"));
    containers = await eventually(webProcesses, WAIT);
  });

  afterAll(() => lab?.destroy());

  it("refuses keys that the bucket does not take, and keeps those that work", async () => {
    const wrong = { spec: { kubernetes: { etcd: { backup: { s3: { secretKey: "not-the-secret-key" } } } } } };
    const { exitCode, stderr } = await cluster.attempt("apply", wrong);
    expect([exitCode, stderr]).toEqual([1, expect.stringContaining("SignatureDoesNotMatch")]);
    expect(stderr).not.toContain("not-the-secret-key");
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
    expect(await s3.keys()).toEqual([]);
    expect((await json(["status"])).plans[0].backups).toEqual({ newest: null, newestOffNodes: null });
  });

  it("sends backups from a node's timer with no coordinator and no agent, and keeps the newest", async () => {
    const [, cp2] = lab.hosts;
    await cluster.kkctl("coordinator", "stop");
    await cp2.exec("systemctl stop kk-agent");
    for (const _ of [1, 2, 3]) await cp2.exec("sleep 1; systemctl start kkctl-etcd-backup.service");
    await cp2.exec("systemctl start kk-agent");
    const times = (await cp2.output("ls /var/backups/etcd")).match(/\d{8}T\d{4}/g);
    expect(await s3.keys()).toEqual(times.slice(1).map((time) => expect.stringMatching(`^lab/${time}..Z-cp2-`)));
    expect(await cp2.output("ls -A /var/backups/etcd")).not.toContain("backup");
    await eventually(async () =>
      expect((await cluster.kkctl("status")).stdout).toMatch(
        /Backups of lab: the newest is \S+ old, and the newest off the nodes is \S+ old/,
      ),
    );
    expect(await cp2.output(`grep -rlF '${PASSPHRASE}' /etc /var/lib/kkctl || true`)).toBe("");
  });

  it("writes one encrypted file, and does not restore it over a cluster that runs", async () => {
    const file = join(folder, "lab.backup");
    expect(await json(["backup", "--out", file])).toMatchObject({ exitCode: 0, file });
    expect((await readFile(file)).includes("PRIVATE KEY")).toBe(false);
    const { plan } = await restore(file, "--print-plan");
    expect(plan.spec.nodes.map(({ name }) => name)).toEqual(["cp1", "cp2", "cp3", "w1", "w2"]);
    const refused = await restore(file, await cluster.planFile(), "--confirm", "lab");
    expect(refused).toMatchObject({ exitCode: 2, problems: [{ nodes: ["cp1", "cp2", "cp3"] }] });
  });

  it("comes back on new hosts from the bucket alone, with the workers' pods still running", {
    timeout: 30 * 60_000,
  }, async () => {
    await cluster.kkctl("coordinator", "stop");
    await rm(join(lab.dir, "kkctl-home"), { recursive: true });
    await rm(join(folder, "lab.backup"));
    for (const host of lab.hosts.slice(0, 3)) await lab.remove(host);
    // Two of the names come back at other addresses, and the third does not.
    const hosts = [];
    for (const name of ["cp1", "cp2", "cp4"]) hosts.push(await lab.up(name, { variant: "containerd" }));
    const nodes = [
      ...hosts.map(({ name, address }) => ({ name, address, ...CONTROL_PLANE })),
      { name: "cp3", $patch: "delete" },
    ];
    overlay = join(folder, "new-hosts.yaml");
    await writeFile(overlay, JSON.stringify({ spec: { ssh: { key: { file: lab.sshKey } }, nodes } }));
    const flags = ["--overlay", overlay, "--confirm", "lab", "--take-over"];

    await hosts[0].writeFile("/usr/local/sbin/ctr", "#!/bin/sh\necho no room >&2; exit 1\n", 0o755);
    const failed = await restore("s3://backups/lab", ...flags);
    expect([failed.exitCode, failed.stderr]).toEqual([1, expect.stringContaining("no room")]);
    await hosts[0].exec("rm /usr/local/sbin/ctr");
    const { exitCode, stderr } = await restore("s3://backups/lab", ...flags);
    expect(exitCode, stderr).toBe(0);

    cluster.plan.hosts = [...hosts, w1, w2];
    expect(await cluster.readiness()).toEqual({ cp1: "True", cp2: "True", cp4: "True", w1: "True", w2: "True" });
    for (const on of hosts) {
      const stored = await cluster.kubectl(["get", "secret", "db", "-o=jsonpath={.data.password}"], { on });
      expect(Buffer.from(stored, "base64").toString()).toBe(SECRET);
      expect(await on.output(`grep -rlF ${SECRET} /var/lib/etcd || true`)).toBe("");
    }
    expect(await webProcesses()).toEqual(containers);
    const restarts = "-o=jsonpath={.items[*].status.containerStatuses[*].restartCount}";
    expect(await cluster.kubectl(["get", "pods", restarts])).toBe("0 0");
    await cluster.create(webService("one"));
    const fetched = () =>
      cluster.kubectl(["exec", "two", "--", "wget", "-qO-", "http://one.default.svc.cluster.local:8080"]);
    expect(await eventually(fetched, WAIT)).toBe("one");
    expect((await json(["status"])).nodes.map(({ states }) => states.join())).toEqual(Array(5).fill("ok"));
    expect(await json(["backup"])).toMatchObject({ exitCode: 0 });
  });
});
