import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse } from "yaml";
import { createLab, describeLab, eventually, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";
import { startOidcIssuer } from "../support/oidc-issuer.ts";

const KEY_FILE = "/etc/kubernetes/pki/kkctl-encryption.yaml";
const PASSWORD = "correct-horse-battery-staple";
const WAIT = { timeout: 300_000, interval: 500 };
const CONTROL_PLANE = { roles: ["control-plane"] };
const ENCRYPTED = { spec: { kubernetes: { encryption: { enabled: true } } } };

/** Boots the hosts, and describes a cluster of the first `members`. Hosts whose names start with cp are control planes. */
async function labCluster(names, members = names.length) {
  const lab = await createLab({ cluster: true });
  const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
  const hosts = await Promise.all(names.map((name) => lab.up(name, { variant: "containerd" })));
  const nodes = Object.fromEntries(names.filter((name) => name.startsWith("cp")).map((name) => [name, CONTROL_PLANE]));
  return { hosts, cluster: new LabCluster(lab, { hosts: hosts.slice(0, members), kubernetes: true, registry, nodes }) };
}

async function json(result) {
  const { exitCode, stdout, stderr } = await result;
  return { exitCode, stderr, ...JSON.parse(stdout) };
}

async function succeeds(result) {
  const { exitCode, stdout, stderr } = await result;
  expect(exitCode, stdout + stderr).toBe(0);
  return stdout + stderr;
}

/** The names of the keys that the Secrets in etcd are under, read past the API server. */
async function keysInEtcd(host) {
  const pki = "/etc/kubernetes/pki/etcd";
  const tls = ["--cacert", `${pki}/ca.crt`, "--cert", `${pki}/peer.crt`, "--key", `${pki}/peer.key`];
  const range = JSON.stringify({ key: btoa("/registry/secrets/"), range_end: btoa("/registry/secrets0") });
  const { kvs } = JSON.parse(
    await host.output(["curl", "-sSf", ...tls, "-d", range, "https://127.0.0.1:2379/v3/kv/range"]),
  );
  return [
    ...new Set(kvs.map(({ value }) => /^k8s:enc:secretbox:v1:([^:]+):/.exec(atob(value))?.[1] ?? "clear")),
  ].sort();
}

/** Whether the member's database has these bytes anywhere, in its history or in a freed page. */
async function databaseHas(host, text) {
  return (await host.output(`grep -caF '${text}' /var/lib/etcd/member/snap/db || test $? = 1`)).trim() !== "0";
}

async function keyFile(host) {
  const { providers } = parse(await host.readFile(KEY_FILE)).resources[0];
  const keys = providers.flatMap(({ secretbox }) => secretbox?.keys ?? []);
  return { keys, names: keys.map(({ name }) => name).sort(), writes: providers[0].secretbox?.keys[0].name };
}

function secretsThrough(cluster) {
  const own = (host) => `--server=https://${host.address}:6443`;
  return {
    write: (on, name) =>
      cluster.kubectl([own(on), "create", "secret", "generic", name, `--from-literal=p=${PASSWORD}`], { on }),
    read: async (on, name) =>
      atob(await cluster.kubectl([own(on), "get", "secret", name, "-o=jsonpath={.data.p}"], { on })),
  };
}

describeLab("hardening a running cluster", () => {
  let cluster, cp, w1, issuer, secrets, snapshot, first;

  const as = (kubeconfig, ...args) => cp.exec(["kubectl", `--kubeconfig=${kubeconfig}`, ...args], { check: false });
  const auditLog = async () =>
    (await cp.readFile("/var/log/kubernetes/audit/audit.log"))
      .trim()
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));

  beforeAll(async () => {
    ({
      cluster,
      hosts: [cp, w1],
    } = await labCluster(["cp", "w1"]));
    secrets = secretsThrough(cluster);
    issuer = await startOidcIssuer(cluster.lab);
    await cluster.apply();
  });

  afterAll(() => cluster?.lab.destroy());

  it("has CoreDNS on both nodes", async () => {
    const nodes = ["get", "pods", "-n=kube-system", "-l=k8s-app=kube-dns", "-o=jsonpath={.items[*].spec.nodeName}"];
    expect(new Set((await cluster.kubectl(nodes)).trim().split(" "))).toEqual(new Set([cp.name, w1.name]));
  });

  it("encrypts the Secrets that exist, and leaves no copy in etcd's database", async () => {
    await secrets.write(cp, "old");
    await secrets.write(cp, "deleted");
    await cluster.kubectl(["delete", "secret", "deleted"]);
    // More than a page of both lists.
    await cluster.create(
      ...Array.from({ length: 70 }, (_, n) => ({
        apiVersion: "v1",
        kind: "Secret",
        metadata: { name: `s${n}` },
        immutable: true,
      })),
    );
    snapshot = join(await cluster.lab.tempDir("snapshots"), "clear.db");
    await succeeds(cluster.kkctl("etcd", "backup", "--out", snapshot));
    expect([await keysInEtcd(cp), await databaseHas(cp, PASSWORD)]).toEqual([["clear"], true]);

    const oidc = { issuer: issuer.url, clientID: "kubernetes", usernameClaim: "name" };
    const edit = { spec: { kubernetes: { hardening: "cis", oidc } } };
    expect((await cluster.attempt("diff", edit)).stdout).toContain("make a key, and encrypt every Secret with it");
    const { stderr } = await cluster.apply(edit);
    expect(stderr).toContain("secrets-in-clear");
    // The plan lacks the issuer's CA so far.
    expect(stderr).toContain("certificate signed by unknown authority");
    first = (await keyFile(cp)).writes;
    expect([await keysInEtcd(cp), await databaseHas(cp, PASSWORD)]).toEqual([[first], false]);
    expect(await secrets.read(cp, "old")).toBe(PASSWORD);
    expect(await w1.exists(KEY_FILE)).toBe(false);
    await succeeds(cluster.attempt("diff"));
  });

  it("rolls back a policy that the API server refuses", async () => {
    const audit = { policy: { rules: [{ level: "None", nonResourceURLs: ["healthz"] }] } };
    const { run, stderr } = await json(cluster.attempt("apply", { spec: { kubernetes: { audit } } }, "-o", "json"));
    expect([run.state, stderr]).toEqual(["rolled-back", expect.stringContaining("nonResourceURLs")]);
    expect(await secrets.read(cp, "old")).toBe(PASSWORD);
  });

  it("accepts the issuer's token, and has the request in the audit log", async () => {
    const { stderr } = await cluster.apply({ spec: { kubernetes: { oidc: { ca: { file: issuer.ca } } } } });
    expect(stderr).not.toContain("effect-in-doubt");
    await cluster.kubectl(["create", "rolebinding", "ops", "--clusterrole=edit", "--group=oidc:ops"]);
    const get = (claims) =>
      as(
        "/dev/null",
        `--server=https://${cp.address}:6443`,
        "--certificate-authority=/etc/kubernetes/pki/ca.crt",
        `--token=${issuer.token({ name: "ada", ...claims })}`,
        "get",
        "secret",
        "old",
      );
    await eventually(() => succeeds(get({ aud: "kubernetes", groups: ["ops"] })), WAIT);
    expect((await get({ aud: "another", groups: ["ops"] })).stderr).toContain("logged in");
    expect((await get({ aud: "kubernetes", groups: ["system:masters"] })).stderr).toContain("Forbidden");
    const log = await auditLog();
    expect(log).toContainEqual(
      expect.objectContaining({
        user: expect.objectContaining({ username: "oidc:ada", groups: expect.arrayContaining(["oidc:ops"]) }),
        objectRef: expect.objectContaining({ resource: "secrets", name: "old" }),
        responseStatus: expect.objectContaining({ code: 200 }),
      }),
    );
    expect(JSON.stringify(log)).not.toContain(btoa(PASSWORD));
  });

  it("issues a short-lived kubeconfig with only its groups' rights", async () => {
    const flags = ["--user", "Grace, H.", "--group", "oidc:ops", "--group", "b", "--ttl", "15m", "-o", "json"];
    const { kubeconfig, expires } = await json(cluster.kkctl("kubeconfig", ...flags));
    expect((Date.parse(expires) - Date.now()) / 60_000).toBeCloseTo(15, -1);
    await cp.writeFile("/root/grace.conf", kubeconfig);
    const { userInfo } = JSON.parse((await as("/root/grace.conf", "auth", "whoami", "-o=json")).stdout).status;
    expect([userInfo.username, userInfo.groups.sort()]).toEqual([
      "Grace, H.",
      ["b", "oidc:ops", "system:authenticated"],
    ]);
    await succeeds(as("/root/grace.conf", "get", "pods"));
    expect((await as("/root/grace.conf", "get", "nodes")).stderr).toContain("Forbidden");
  });

  it("refuses to stop encrypting, by a plan or by a rollback", async () => {
    const dropped = cluster.attempt("apply", { spec: { kubernetes: { hardening: undefined } } });
    for (const result of [await dropped, await cluster.kkctl("rollback", "--to", "1")]) {
      expect(result.stderr).toContain("its API servers could not read them");
      expect(result.exitCode).not.toBe(0);
    }
  });

  it("refuses to go on without the only copy of the keys", async () => {
    await cp.exec(["mv", KEY_FILE, "/root/keys"]);
    const results = [await cluster.attempt("apply"), await cluster.kkctl("encryption", "rotate")];
    const { stdout: status } = await cluster.kkctl("status", "-o", "json");
    await cp.exec(["mv", "/root/keys", KEY_FILE]);
    expect(status).toContain("cannot start again without it");
    for (const { stderr } of results) expect(stderr).toContain("is gone from every control plane");
  });

  it("restores a snapshot from before a rotation, and puts its Secrets under the newest key", async () => {
    const before = join(await cluster.lab.tempDir("snapshots"), "first.db");
    await succeeds(cluster.kkctl("etcd", "backup", "--out", before));
    expect([await readFile(snapshot), await readFile(before)].map((bytes) => bytes.includes(PASSWORD))).toEqual([
      true,
      false,
    ]);
    const said = await succeeds(cluster.kkctl("encryption", "rotate", "--verbose"));
    const { keys, names, writes } = await keyFile(cp);
    expect(names).toEqual([first, writes]);
    await succeeds(cluster.kkctl("etcd", "restore", before, "--confirm", "lab"));
    expect([await secrets.read(cp, "old"), await keysInEtcd(cp)]).toEqual([PASSWORD, [writes]]);
    await succeeds(cluster.attempt("diff"));

    const logged = await cp.output("journalctl --no-pager -u kk-agent");
    for (const { secret } of keys) {
      expect(said + logged).not.toContain(secret);
      expect(await cp.output(`grep -rlF -e '${secret}' /var/lib/kkctl /var/log /etc || true`)).toMatch(
        new RegExp(`^${KEY_FILE}\\s*$`),
      );
    }
  });
});

describeLab("a rotation with three control planes", () => {
  let cluster, hosts, secrets;

  beforeAll(async () => {
    ({ cluster, hosts } = await labCluster(["cp1", "cp2", "cp3"]));
    secrets = secretsThrough(cluster);
    await cluster.apply(ENCRYPTED);
  });

  afterAll(() => cluster?.lab.destroy());

  it("has a context for each control plane, and says so", async () => {
    const { stdout, stderr } = await cluster.kkctl("kubeconfig");
    expect(stderr).toContain("lab-cp1, lab-cp2, lab-cp3");
    await hosts[0].writeFile("/root/all.conf", stdout);
    for (const { name, address } of hosts) {
      const said = await hosts[0].output([
        "kubectl",
        "--kubeconfig=/root/all.conf",
        `--context=lab-${name}`,
        "cluster-info",
      ]);
      expect(said).toContain(`https://${address}:6443`);
    }
  });

  it("is finished by running it again, after the coordinator was killed and a node went down", async () => {
    const [cp1, cp2, cp3] = hosts;
    const first = (await keyFile(cp1)).writes;
    for (const host of hosts) await secrets.write(host, `before-${host.name}`);
    expect(await keysInEtcd(cp1)).toEqual([first]);

    const rotation = cluster.kkctl("encryption", "rotate");
    await eventually(async () => expect((await keyFile(cp2)).writes).not.toBe(first), WAIT);
    await cp3.powerOff();
    const serving = await readFile(join(cluster.lab.dir, "kkctl-home/embedded/serving.json"), "utf8");
    process.kill(JSON.parse(serving).pid, "SIGKILL");
    await eventually(() => succeeds(cluster.kkctl("runs", "cancel")), WAIT);
    expect((await rotation).exitCode).not.toBe(0);

    const second = (await keyFile(cp1)).writes;
    await eventually(() => secrets.write(cp1, "during"), WAIT);
    expect(await keysInEtcd(cp1)).toEqual([first, second]);
    await eventually(
      async () => expect((await cluster.kkctl("encryption", "rotate")).stderr).toContain("unreachable"),
      WAIT,
    );

    await cp3.powerOn();
    // This one still writes with the first key, and reads the second.
    expect([await eventually(() => secrets.read(cp3, "during"), WAIT), (await keyFile(cp3)).writes]).toEqual([
      PASSWORD,
      first,
    ]);
    expect((await cluster.attempt("diff")).stdout).toContain("finish encrypting every Secret with the newest key");
    expect(await succeeds(cluster.kkctl("encryption", "rotate"))).toContain(`finishing the change to ${second}`);
    for (const host of hosts) {
      expect(await keyFile(host)).toMatchObject({ names: [first, second], writes: second });
      expect(await keysInEtcd(host)).toEqual([second]);
      expect([await databaseHas(host, PASSWORD), await databaseHas(host, `v1:${first}:`)]).toEqual([false, false]);
      expect(await secrets.read(host, "before-cp3")).toBe(PASSWORD);
    }
    await succeeds(cluster.attempt("diff"));
  });
});

describeLab("turning encryption on as a third control plane joins", () => {
  let cluster, hosts;

  beforeAll(async () => {
    ({ cluster, hosts } = await labCluster(["cp1", "cp2", "cp3"], 2));
    await cluster.apply();
  });

  afterAll(() => cluster?.lab.destroy());

  it("needs all control planes, and leaves each reading what the others write", async () => {
    const secrets = secretsThrough(cluster);
    await secrets.write(hosts[0], "old");
    expect((await cluster.attempt("apply", ENCRYPTED, "--limit", "cp1")).stderr).toContain("this run leaves some out");
    await cluster.apply({ ...ENCRYPTED, hosts });
    for (const host of hosts) await secrets.write(host, host.name);
    const { writes } = await keyFile(hosts[0]);
    for (const host of hosts) {
      expect([await keysInEtcd(host), await databaseHas(host, PASSWORD)]).toEqual([[writes], false]);
      for (const name of ["old", "cp1", "cp2", "cp3"]) expect(await secrets.read(host, name)).toBe(PASSWORD);
    }
    await succeeds(cluster.attempt("diff"));
  });

  it("gives the keys back to a control plane that has lost them", async () => {
    const had = await keyFile(hosts[0]);
    await hosts[0].exec(["rm", KEY_FILE]);
    await cluster.apply();
    expect([await keyFile(hosts[0]), await secretsThrough(cluster).read(hosts[0], "old")]).toEqual([had, PASSWORD]);
    await succeeds(cluster.attempt("diff"));
  });
});

describeLab("a new cluster with its etcd under systemd", () => {
  let cluster, hosts;

  beforeAll(async () => {
    ({ cluster, hosts } = await labCluster(["cp"]));
  });

  afterAll(() => cluster?.lab.destroy());

  it("keeps the keys through a reset, and so can restore the earlier cluster's snapshot", async () => {
    const [cp, secrets] = [hosts[0], secretsThrough(cluster)];
    // The lab's etcd is older than kubeadm asks for.
    const kubeadm = { ignorePreflightErrors: ["ExternalEtcdVersion"] };
    const kubernetes = { hardening: "cis", kubeadm, etcd: { systemd: true, version: VERSIONS.etcd } };
    await cluster.apply({ nodes: { cp: { roles: ["control-plane", "worker", "etcd"] } }, spec: { kubernetes } });
    await succeeds(cluster.attempt("diff"));
    await secrets.write(cp, "old");
    const snapshot = join(await cluster.lab.tempDir("snapshots"), "etcd.db");
    await succeeds(cluster.kkctl("etcd", "backup", "--out", snapshot));
    const { writes: first } = await keyFile(cp);

    await succeeds(cluster.kkctl("reset", "--confirm", "lab"));
    await cluster.apply();
    await succeeds(cluster.kkctl("etcd", "restore", snapshot, "--confirm", "lab"));
    const { names, writes } = await keyFile(cp);
    expect([await secrets.read(cp, "old"), names]).toEqual([PASSWORD, [first, writes]]);
    expect([await databaseHas(cp, `v1:${first}:`), await databaseHas(cp, `v1:${writes}:`)]).toEqual([false, true]);

    await succeeds(cluster.kkctl("reset", "--confirm", "lab", "--purge"));
    expect(await cp.exists(KEY_FILE)).toBe(false);
  });
});
