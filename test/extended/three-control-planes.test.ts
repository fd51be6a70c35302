import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { startStanding } from "../coordinator/standing.ts";
import {
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  LabCluster,
  runKkctl,
  startRegistry,
  VERSIONS,
} from "../support/index.ts";

const [OLD, NEW] = [VERSIONS.previousKubernetes, VERSIONS.kubernetes];
const WAIT = { timeout: 240_000, interval: 2000 };
const LONG = 30 * 60_000;
const OBSERVE_SECONDS = 15;
const MOTD = { path: "/etc/motd", content: "planned\n" };

// The tests share one cluster and run in order. Its coordinator is a standing one, which repairs drift.
describeLab("a cluster with three control planes", () => {
  let lab, cluster, standing, cp1, cp2, cp3, w1, snapshot;

  const json = async (result) => {
    const { exitCode, stdout, stderr } = await result;
    return { exitCode, stderr, ...JSON.parse(stdout) };
  };
  const attempt = (command, edit, ...flags) => json(cluster.attempt(command, edit, ...flags, "-o", "json"));
  const said = ({ problems }, wanted) =>
    problems
      .filter(({ code }) => code === wanted)
      .map(({ message }) => message)
      .join("\n");
  const get = async (...args) => JSON.parse(await cluster.kubectl(["get", ...args, "-o=json"], { on: cp3 }));
  const kubelets = async () => (await get("nodes")).items.map(({ status }) => status.nodeInfo.kubeletVersion);
  const apiVersion = async (on) => JSON.parse(await cluster.kubectl(["get", "--raw=/version"], { on })).gitVersion;
  const etcd = (host, ...args) => {
    const pki = "/etc/kubernetes/pki/etcd";
    const tls = ["--cacert", `${pki}/ca.crt`, "--cert", `${pki}/peer.crt`, "--key", `${pki}/peer.key`];
    return host.output(["curl", "-sSfm5", ...tls, ...args]);
  };
  const members = async () =>
    JSON.parse(await etcd(cp3, "-d{}", "https://127.0.0.1:2379/v3/cluster/member/list"))
      .members.map(({ name }) => name)
      .sort();
  /** Changes if a file is written or the kubelet restarts. */
  const fingerprint = (host) =>
    host.output(
      "systemctl show -p InvocationID kubelet; find /etc /usr/local -type f -printf '%p %T@\\n' | sort | sha256sum",
    );
  const lineOf = async ({ source }) => (await readFile(source.file, "utf8")).split("\n")[source.line - 1].trim();
  const settled = () => eventually(async () => expect(await attempt("diff")).toMatchObject({ problems: [] }), WAIT);

  beforeAll(async () => {
    const folder = await downloadsFolder([OLD, NEW]);
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD, NEW] });
    standing = await startStanding({ entry: lab.entry, settings: { observeEvery: `${OBSERVE_SECONDS}s` } });
    await runKkctl(["context", "add", "lab", "-"], { lab, input: standing.admin });
    const hosts = [];
    for (const name of ["cp1", "cp2", "cp3", "w1"]) hosts.push(await lab.up(name, { variant: "containerd" }));
    [cp1, cp2, cp3, w1] = hosts;
    const nodes = { cp2: { roles: ["control-plane"] }, cp3: { roles: ["control-plane"] } };
    const hooks = { before: [{ name: "gate", run: "test ! -e /run/closed" }] };
    const spec = { downloads: { folder }, drift: "repair", files: [MOTD], hooks, rollout: { healthTimeout: "3m" } };
    cluster = new LabCluster(lab, { hosts, kubernetes: OLD, registry, nodes, spec });
    await cluster.apply();
  });

  afterAll(async () => {
    await standing?.stop();
    await lab?.destroy();
  });

  it("runs its own HAProxy on a worker, and not the package's", async () => {
    const state = (unit) => w1.output(`systemctl show --value -p ActiveState -p UnitFileState ${unit} | xargs`);
    expect([await state("kkctl-haproxy"), await state("haproxy")]).toEqual(["active enabled", "inactive disabled"]);
  });

  it("says what an upgrade is, and in what order it goes", async () => {
    const { exitCode, stdout } = await cluster.attempt("diff", { kubernetes: NEW });
    expect(stdout.split("\n").slice(0, 5)).toEqual([
      `Upgrade ${OLD.slice(1)} to ${NEW.slice(1)}.`,
      expect.stringContaining("restarts nothing"),
      "Save a snapshot of etcd in /var/backups/etcd on cp1.",
      "Upgrade the control plane on cp1, then cp2, then cp3.",
      "Drain, upgrade and uncordon cp1, then cp2, then cp3, then w1.",
    ]);
    expect(exitCode).toBe(3);
  });

  it("halts an upgrade half-way, and neither shows nor repairs drift back to the old version", {
    timeout: LONG,
  }, async () => {
    await cp2.writeFile("/run/closed", "");
    const upgrade = attempt("apply", { kubernetes: NEW });
    await eventually(() => cp2.exec(["pgrep", "-f", "^kubeadm upgrade node"]), { ...WAIT, timeout: LONG });
    const meanwhile = await attempt("diff", { kubernetes: NEW });
    expect(meanwhile.problems).toContainEqual(
      expect.objectContaining({ code: "run-in-progress", severity: "warning" }),
    );
    expect(said(meanwhile, "no-quorum")).toBe("");
    expect(await upgrade).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("hook:before:gate") });

    const before = await Promise.all(lab.hosts.map(fingerprint));
    await sleep(3 * OBSERVE_SECONDS * 1000);
    expect(await Promise.all(lab.hosts.map(fingerprint))).toEqual(before);
    expect(await Promise.all([cp1, cp2, cp3].map(apiVersion))).toEqual([NEW, NEW, NEW]);
    expect(await kubelets()).toEqual([NEW, OLD, OLD, OLD]);
    const { nodes } = await json(cluster.kkctl("status", "-o", "json"));
    expect.soft(nodes.flatMap(({ drift }) => drift)).toEqual([]);
    expect.soft(nodes.filter(({ states }) => states.includes("ok")).map(({ name }) => name)).not.toContain("cp2");
    const { runs } = await json(cluster.kkctl("runs", "list", "-o", "json"));
    expect.soft(runs.map(({ operation }) => operation)).toEqual(["apply", "apply"]);
  });

  it("finishes the upgrade, repairs drift again, and will not roll back to the old version", {
    timeout: LONG,
  }, async () => {
    await cp2.exec("rm /run/closed");
    await cluster.apply({ kubernetes: NEW });
    expect(await kubelets()).toEqual([NEW, NEW, NEW, NEW]);
    expect((await get("nodes")).items.filter(({ spec }) => spec.unschedulable)).toEqual([]);
    expect(await members()).toEqual(["cp1", "cp2", "cp3"]);

    await w1.writeFile(MOTD.path, "by hand\n");
    await eventually(async () => expect(await w1.readFile(MOTD.path)).toBe(MOTD.content), WAIT);
    await settled();
    expect(await cluster.kkctl("rollback")).toMatchObject({
      exitCode: 2,
      stderr: expect.stringContaining("downgrade"),
    });
    await cluster.apply({ spec: { drift: undefined } });
  });

  it("is served by the second control plane while the first is cut off from etcd", async () => {
    await cp1.exec("iptables -I INPUT -p tcp --dport 2380 -j DROP && iptables -I OUTPUT -p tcp --dport 2380 -j DROP");
    await eventually(() => expect(etcd(cp1, "https://127.0.0.1:2379/health")).rejects.toThrow(), WAIT);
    await eventually(() => get("nodes"), WAIT);

    const { stderr } = await cluster.apply({ nodes: { w1: { labels: { zone: "a" } } } });
    expect(stderr).toMatch(/warning .*its member of etcd cannot serve.*\n +node: +cp1/);
    expect((await get("node", "w1")).metadata.labels.zone).toBe("a");
    expect(parse((await cluster.kkctl("kubeconfig")).stdout).clusters[0].cluster.server).toContain(cp2.address);
    expect(await cluster.kkctl("etcd", "backup")).toMatchObject({ exitCode: 0 });
    expect(await cp2.output("ls /var/backups/etcd")).toMatch(/^etcd-.*\.db$/);
    const { nodes } = await json(cluster.kkctl("status", "cp1", "-o", "json"));
    expect(JSON.stringify(nodes[0].health)).toContain("member of etcd cannot serve");
  });

  it("refuses, before any change, to remove or restart a member that the quorum needs", async () => {
    const before = await Promise.all(lab.hosts.map(fingerprint));
    const flag = { spec: { kubernetes: { etcd: { extraArgs: { "snapshot-count": "9000" } } } } };
    for (const command of ["diff", "apply"]) {
      const removal = await attempt(command, { hosts: [cp1, cp3, w1] }, "--remove-node", "cp2");
      expect(removal.stderr).toContain("etcd would have no quorum without cp2, as cp1 cannot serve");
      const restart = await attempt(command, flag);
      expect(restart.stderr).toContain("etcd would have no quorum while cp2 restarts, as cp1 cannot serve");
      expect([removal.exitCode, restart.exitCode]).toEqual([1, 1]);
    }
    // The remedies are not refused.
    expect(await attempt("diff", { hosts: [cp2, cp3, w1] }, "--remove-node", "cp1")).toMatchObject({ exitCode: 3 });
    expect(await attempt("diff", flag, "--limit", "cp1")).toMatchObject({ exitCode: 3 });
    expect(await Promise.all(lab.hosts.map(fingerprint))).toEqual(before);

    await cp1.exec("iptables -D INPUT -p tcp --dport 2380 -j DROP && iptables -D OUTPUT -p tcp --dport 2380 -j DROP");
    await settled();
  });

  it("removes a live control plane, after saying what safety that costs", async () => {
    await cp2.exec("rm /var/backups/etcd/*.db");
    await cp1.writeFile("/etc/kubernetes/pki/their-oidc-ca.crt", "theirs");
    const edit = { hosts: [cp2, cp3, w1], nodes: { cp1: undefined } };
    const { summary, problems } = await attempt("diff", edit, "--remove-node", "cp1");
    expect(summary).toContain("Take cp1 out of the cluster.");
    expect(summary.join("\n")).toMatch(/etcd goes from 3 members to 2.*\n.*only snapshots of etcd leave with cp1/);
    snapshot = join(await lab.tempDir("snapshots"), "etcd.db");
    const [, ...remedy] = problems.at(-1).remedy.split("`")[1].split(" ");
    expect(await runKkctl(remedy, { lab, cwd: join(snapshot, "..") })).toMatchObject({ exitCode: 0 });

    expect((await cluster.apply(edit, "--remove-node", "cp1")).stderr).toContain("etcd goes from 3 members to 2");
    expect(await members()).toEqual(["cp2", "cp3"]);
    expect(await cluster.readiness()).toEqual({ cp2: "True", cp3: "True", w1: "True" });
    expect(await w1.readFile("/etc/kkctl/haproxy.cfg")).not.toContain(cp1.address);
    expect(await cp1.output("ps -eo comm=")).not.toMatch(/kube|etcd/);
    const left = await cp1.exec("find /etc/kubernetes /var/lib/etcd /var/lib/kubelet /var/lib/cni -type f", {
      check: false,
    });
    expect.soft(left.stdout).toBe("/etc/kubernetes/pki/their-oidc-ca.crt");
    await lab.remove(cp1);
  });

  it("names a node that a restore has brought back, with a remedy that takes it out", async () => {
    expect(await cluster.kkctl("etcd", "restore", snapshot, "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    expect(Object.keys(await cluster.readiness())).toContain("cp1");
    const { problems } = await attempt("diff");
    const found = problems.find(({ code }) => code === "nodes-differ");
    expect(found).toMatchObject({ nodes: ["cp1"], message: "the cluster lists cp1, which the plan lab does not have" });
    await eventually(async () => expect((await cluster.kkctl("status")).stdout).toContain(found.message), WAIT);
    expect((await cluster.kkctl("status", "cp2")).stdout).toContain(found.message);

    const [, ...remedy] = found.remedy.split("`")[1].split(" ");
    const path = await cluster.planFile();
    expect(await cluster.kkctl(...remedy.map((word) => (word === "PLAN" ? path : word)))).toMatchObject({
      exitCode: 0,
    });
    expect(Object.keys(await cluster.readiness())).toEqual(["cp2", "cp3", "w1"]);
    await settled();
  });

  it("names a node that the cluster has lost, with a remedy that brings it back", async () => {
    await cluster.kubectl(["delete", "node", "w1"]);
    const found = (await attempt("diff")).problems.find(({ code }) => code === "nodes-differ");
    expect(found.nodes).toEqual(["w1"]);
    await w1.exec(found.remedy.split("`")[1]);
    await cluster.apply();
    expect((await cluster.readiness()).w1).toBe("True");
  });

  it("mounts the paths that flags name, and goes back with rollback", { timeout: LONG }, async () => {
    const rules = [{ level: "Metadata", resources: [{ resources: ["configmaps"] }] }];
    const policy = JSON.stringify({ apiVersion: "audit.k8s.io/v1", kind: "Policy", rules });
    const extraArgs = { "audit-policy-file": "/etc/site/audit.yaml", "audit-log-path": "/var/log/site/audit.log" };
    const files = [MOTD, { path: "/etc/site/audit.yaml", content: policy }];
    const kubernetes = { apiServer: { extraArgs }, kubelet: { config: { maxPods: 42 } } };
    const maxPods = async () => (await get("node", "w1")).status.capacity.pods;
    const { exitCode, stderr } = await attempt("apply", { spec: { files, kubernetes } });
    expect(exitCode, stderr).toBe(0);
    await cluster.kubectl(["create", "configmap", "audited"], { on: cp2 });
    await eventually(() => cp2.exec("grep -q audited /var/log/site/audit.log"));
    expect(await maxPods()).toBe("42");

    expect(await cluster.kkctl("rollback")).toMatchObject({ exitCode: 0 });
    for (const host of [cp2, cp3]) expect(await host.output("pgrep -a kube-apiserver")).not.toContain("audit");
    expect([await maxPods(), await cp2.exists("/etc/site/audit.yaml")]).toEqual(["110", false]);
    expect(await attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("quotes a kubelet that cannot start, and gives the plan's line", async () => {
    const kubelet = { config: { evictionHard: { "memory.available": "banana" } } };
    const { exitCode, problems } = await attempt("apply", { spec: { kubernetes: { kubelet } } });
    expect(problems[0].message).toMatch(/kubelet.service .*\n.*quantities must match/s);
    expect([exitCode, await lineOf(problems[0])]).toEqual([1, "memory.available: banana"]);
    await eventually(() => w1.exec("systemctl is-active kubelet"));
  });

  it("keeps the log of a pod that cannot start through the rollback, and gives the plan's line", async () => {
    const scheduler = { extraArgs: { "no-such-flag": "1" } };
    const { exitCode, problems } = await attempt("apply", { spec: { kubernetes: { scheduler } } });
    expect(problems[0].message).toContain("unknown flag: --no-such-flag");
    expect([exitCode, await lineOf(problems[0])]).toEqual([1, 'no-such-flag: "1"']);
    expect(await cp2.output("pgrep -a kube-scheduler")).not.toContain("no-such-flag");
    expect(await cp2.readFile(/\/var\/log\/\S+/.exec(problems[0].remedy)[0])).toContain("unknown flag: --no-such-flag");
  });
});
