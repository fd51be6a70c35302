import { afterAll, beforeAll, expect, it } from "vitest";
import { createLab, describeLab, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";
import { storedState } from "../support/stored-state.ts";
import { renewsCertificates, restoresDeletedObject } from "./maintenance.ts";

const PKI = "/etc/kkctl-etcd/pki/etcd";
// The lab's etcd is older than kubeadm asks of one that it does not run itself.
const kubeadm = { ignorePreflightErrors: ["ExternalEtcdVersion"] };

// The tests share one cluster and run in order.
describeLab("etcd apart from the control plane", () => {
  let lab, registry, cluster, cp1, e1, e2, e3;

  const members = async (host) => {
    const tls = ["--cacert", `${PKI}/ca.crt`, "--cert", `${PKI}/peer.crt`, "--key", `${PKI}/peer.key`];
    const listed = await host.output(["curl", "-sS", ...tls, "-d{}", "https://127.0.0.1:2379/v3/cluster/member/list"]);
    return JSON.parse(listed)
      .members.map(({ name, isLearner }) => (isLearner ? `${name} (learner)` : name))
      .sort();
  };

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const boot = (name) => lab.up(name, { variant: "containerd" });
    [cp1, e1, e2, e3] = [await boot("cp1"), await boot("e1"), await boot("e2"), await boot("e3")];
    const etcd = { roles: ["etcd"] };
    const nodes = { cp1: { roles: ["control-plane", "worker"] }, e1: etcd, e2: etcd, e3: etcd };
    cluster = new LabCluster(lab, {
      hosts: [cp1, e1, e2, e3],
      kubernetes: true,
      registry,
      nodes,
      spec: { kubernetes: { kubeadm } },
    });
  });

  afterAll(() => lab?.destroy());

  it("makes a cluster on three etcd nodes", async () => {
    await cluster.apply();
    expect(await members(e3)).toEqual(["e1", "e2", "e3"]);
    expect(await cluster.readiness()).toEqual({ cp1: "True" });
    expect(await cp1.exists("/etc/kubernetes/manifests/etcd.yaml")).toBe(false);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("keeps the key of etcd's CA in neither the history nor an agent's journal", async () => {
    const line = (await e3.readFile(`${PKI}/ca.key`)).split("\n")[2];
    const stored = await storedState(lab);
    expect([stored.includes(e3.address), stored.includes(line)]).toEqual([true, false]);
    expect(await e1.output(["sh", "-c", 'grep -rlF -e "$0" /var/lib/kkctl || true', line])).toBe("");
  });

  it("renews the certificates of both", () => renewsCertificates(cluster, cp1, e2));

  it("restores every member from a snapshot", () => restoresDeletedObject(cluster));

  it("takes a member out, and cleans its host", async () => {
    await cluster.apply({ hosts: [cp1, e2, e3] }, "--remove-node", "e1");
    expect(await members(e2)).toEqual(["e2", "e3"]);
    expect(await e1.output("ps -eo comm=")).not.toContain("etcd");
    for (const path of ["/etc/kkctl-etcd", "/var/lib/etcd/member"]) expect(await e1.exists(path)).toBe(false);
    expect(await e1.output("ls /var/backups/etcd")).toMatch(/^etcd-.*\.db$/m);
  });

  it("lets another plan use it as an external etcd", async () => {
    await cp1.powerOff();
    const [ca, clientCert, clientKey] = await Promise.all(
      ["ca.crt", "peer.crt", "peer.key"].map((name) => e2.readFile(`${PKI}/${name}`)),
    );
    const etcd = { external: { endpoints: [`https://${e2.address}:2379`], ca, clientCert, clientKey } };
    const kubernetes = { etcd, kubeadm, apiServer: { extraArgs: { "etcd-prefix": "/other" } } };
    const other = new LabCluster(lab, { name: "other", hosts: [e1], kubernetes: true, registry, spec: { kubernetes } });
    await other.apply();
    expect(await other.readiness()).toEqual({ e1: "True" });
    const backup = await other.kkctl("etcd", "backup", "--plan", "other");
    expect(backup).toMatchObject({ exitCode: 2, stderr: expect.stringContaining("etcd is external") });
  });

  it("removes the snapshots only with --purge", async () => {
    await e1.powerOff();
    await e2.writeFile("/var/backups/etcd/theirs.db", "");
    await e2.exec("systemctl start kkctl-etcd-backup");
    expect(await cluster.kkctl("reset", "--confirm", "lab", "--purge", "--skip-unreachable")).toMatchObject({
      exitCode: 0,
    });
    expect(await e2.output("ls /var/backups/etcd; ls /var/lib/etcd")).toBe("theirs.db");
  });
});
