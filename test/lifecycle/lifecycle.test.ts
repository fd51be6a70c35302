import { readFile } from "node:fs/promises";
import { afterAll, beforeAll, expect, it } from "vitest";
import {
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  LabCluster,
  startRegistry,
  VERSIONS,
  webPodSpec,
  webService,
} from "../support/index.ts";
import { addonsComeAndGo, killedHelmIsRecovered } from "./addons.ts";
import { renewsCertificates, restoresDeletedObject, timersWorkAlone } from "./maintenance.ts";

const [OLD, NEW] = [VERSIONS.previousKubernetes, VERSIONS.kubernetes];
const WAIT = { timeout: 180_000 };

// The tests share one dual-stack cluster and run in order.
describeLab("a cluster's life", () => {
  let lab, cluster, registry;
  const hosts = {};
  let nextOctet = 11;

  /** Boots a host, and gives what the plan says of it. */
  const boot = async (name, role) => {
    hosts[name] = await lab.up(name, { variant: "containerd", octet: nextOctet++ });
    return { [name]: { roles: [role], internalAddressV6: hosts[name].address6 } };
  };
  const pick = (...names) => names.map((name) => hosts[name]);
  const ready = (...names) => Object.fromEntries(names.map((name) => [name, "True"]));
  const get = async (...args) => JSON.parse(await cluster.kubectl(["get", ...args, "-o=json"]));
  const etcdMembers = async (host) => {
    const pki = "/etc/kubernetes/pki/etcd";
    const tls = ["--cacert", `${pki}/ca.crt`, "--cert", `${pki}/peer.crt`, "--key", `${pki}/peer.key`];
    const listed = await host.output(["curl", "-sS", ...tls, "-d{}", "https://127.0.0.1:2379/v3/cluster/member/list"]);
    return Object.fromEntries(JSON.parse(listed).members.map(({ name, ID }) => [name, ID]));
  };

  beforeAll(async () => {
    const folder = await downloadsFolder([OLD, NEW]);
    lab = await createLab({ cluster: true });
    registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD, NEW] });
    const nodes = {
      ...(await boot("cp1", "control-plane")),
      ...(await boot("w1", "worker")),
      ...(await boot("w2", "worker")),
    };
    const network = { podCIDR: "10.233.64.0/18,fd00:1::/56", serviceCIDR: "10.233.0.0/18,fd00:2::/112" };
    const spec = { downloads: { folder }, kubernetes: { network } };
    cluster = new LabCluster(lab, { hosts: pick("cp1", "w1", "w2"), kubernetes: OLD, registry, nodes, spec });
    await cluster.apply();

    const selector = { matchLabels: { app: "web" } };
    const pod = webPodSpec({ terminationGracePeriodSeconds: 5 });
    // It keeps answering until kube-proxy has taken it out of the Service.
    pod.containers[0].lifecycle = { preStop: { exec: { command: ["sleep", "4"] } } };
    pod.containers[0].readinessProbe = { tcpSocket: { port: 8080 }, periodSeconds: 1, timeoutSeconds: 5 };
    const template = { metadata: { labels: selector.matchLabels }, spec: pod };
    await cluster.create(
      {
        apiVersion: "apps/v1",
        kind: "Deployment",
        metadata: { name: "web" },
        spec: { replicas: 2, selector, template },
      },
      {
        apiVersion: "policy/v1",
        kind: "PodDisruptionBudget",
        metadata: { name: "web" },
        spec: { minAvailable: 1, selector },
      },
      webService("web"),
    );
    await eventually(async () => expect((await get("deployment", "web")).status.readyReplicas).toBe(2), WAIT);
  });

  afterAll(() => lab?.destroy());

  it("gives a pod an address of each family, and routes both between nodes", async () => {
    const [{ status }] = (await get("pods", "-l=app=web")).items;
    const [v4, v6] = status.podIPs.map(({ ip }) => ip);
    expect([v4, v6]).toEqual([expect.stringMatching(/^10\.233\./), expect.stringMatching(/^fd00:1:/)]);
    for (const address of [v4, `[${v6}]`]) {
      expect(await hosts.cp1.output(["curl", "-sSm10", `http://${address}:8080`])).toMatch(/^web-/);
    }
  });

  it("upgrades while a workload keeps answering, past a killed coordinator and a drain that halts", async () => {
    const url = `http://${(await get("service", "web")).spec.clusterIP}:8080`;
    // kube-proxy learns of the pods a moment after they are ready.
    await eventually(() => hosts.cp1.exec(["curl", "-sSm10", url]), WAIT);
    const probe = `while sleep 0.5; do curl -so /dev/null -m10 -w '%{http_code}\\n' ${url}; done >/run/answers`;
    await hosts.cp1.writeFile("/run/probe", probe);
    await hosts.cp1.exec(["systemd-run", "--unit=probe", "sh", "/run/probe"]);
    const podsBefore = (await get("pods", "-l=app=web")).items.map(({ metadata }) => metadata.name);

    const budget = (minAvailable) =>
      cluster.kubectl(["patch", "pdb", "web", "--type=merge", `--patch=${JSON.stringify({ spec: { minAvailable } })}`]);
    await budget(2);
    const upgrade = cluster.attempt("apply", { kubernetes: NEW, spec: { kubernetes: { drainTimeout: "45s" } } });
    await eventually(() => hosts.cp1.exec(["pgrep", "-f", "^kubeadm upgrade apply"]), WAIT);
    const { pid } = JSON.parse(await readFile(`${lab.dir}/kkctl-home/embedded/serving.json`, "utf8"));
    process.kill(pid, "SIGKILL");
    expect(await upgrade).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/error.*disruption budget/) });
    expect((await get("node", "cp1")).status.nodeInfo.kubeletVersion).toBe(NEW);
    await budget(1);
    await cluster.apply({ kubernetes: NEW });

    await hosts.cp1.exec(["systemctl", "stop", "probe"]);
    expect(new Set((await hosts.cp1.readFile("/run/answers")).trim().split("\n"))).toEqual(new Set(["200"]));
    for (const { spec, status } of (await get("nodes")).items) {
      expect([status.nodeInfo.kubeletVersion, spec.unschedulable]).toEqual([NEW, undefined]);
    }
    expect(JSON.parse(await cluster.kubectl(["get", "--raw=/version"])).gitVersion).toBe(NEW);
    expect((await get("-n=kube-system", "daemonset", "kube-proxy")).spec.template.spec.containers[0].image).toContain(
      NEW,
    );
    for (const { metadata } of (await get("pods", "-l=app=web")).items) expect(podsBefore).not.toContain(metadata.name);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it.each([
    [OLD, "is a downgrade"],
    ["v1.36.1", "Apply v1.35.x, then v1.36.1"],
  ])("refuses to go to %s", async (version, text) => {
    const result = await cluster.attempt("apply", { spec: { kubernetes: { version } } });
    expect(result).toMatchObject({ exitCode: 2, stderr: expect.stringContaining(text) });
  });

  it("rolls back a flag that the API server cannot start with", async () => {
    const manifest = () => hosts.cp1.readFile("/etc/kubernetes/manifests/kube-apiserver.yaml");
    const before = await manifest();
    const apiServer = { extraArgs: { "no-such-flag": "1" } };
    const result = await cluster.attempt("apply", { spec: { kubernetes: { apiServer } } });
    expect(result).toMatchObject({ exitCode: 1, stderr: expect.stringContaining("unknown flag: --no-such-flag") });
    expect(await manifest()).toBe(before);
    expect(await cluster.kubectl(["get", "--raw=/readyz"])).toBe("ok");
  });

  it("changes the API server, its names, the kubelet, kube-proxy, labels and taints", async () => {
    await cluster.kubectl(["label", "node", "w1", "theirs=1"]);
    const kubernetes = {
      apiServer: { extraArgs: { "service-node-port-range": "20000-20100" } },
      certSANs: ["api.example.test"],
      kubelet: { config: { maxPods: 42 } },
      kubeProxy: { config: { healthzBindAddress: "0.0.0.0:10300" } },
    };
    const w1 = { labels: { zone: "a" }, taints: [{ key: "slow", effect: "PreferNoSchedule" }] };
    const edit = { spec: { kubernetes }, nodes: { w1 } };
    const { exitCode, stdout } = await cluster.attempt("diff", edit);
    expect({ exitCode, stdout }).toMatchObject({ exitCode: 3, stdout: expect.stringMatching(/\+maxPods: 42/) });
    await cluster.apply(edit);

    await cluster.kubectl(["create", "service", "nodeport", "low", "--tcp=80", "--node-port=20050"]);
    expect(await cluster.kubectl(["--tls-server-name=api.example.test", "get", "--raw=/readyz"])).toBe("ok");
    expect(await hosts.w2.output(["curl", "-sS", "http://127.0.0.1:10300/healthz"])).toContain("lastUpdated");
    await eventually(async () => expect((await get("node", "w2")).status.capacity.pods).toBe("42"), WAIT);
    expect(await get("node", "w1")).toMatchObject({ metadata: { labels: { zone: "a" } }, spec: { taints: w1.taints } });

    await cluster.apply({ nodes: { w1: { labels: undefined, taints: undefined } } });
    const { metadata, spec } = await get("node", "w1");
    expect([metadata.labels.zone, metadata.labels.theirs, spec.taints]).toEqual([undefined, "1", undefined]);
  });

  it("installs, upgrades and removes a chart and manifests", () => addonsComeAndGo(cluster, registry));

  it("recovers a release whose Helm was killed", () => killedHelmIsRecovered(cluster, registry));

  it("renews certificates on demand", () => renewsCertificates(cluster, hosts.cp1));

  it("renews and backs up by timers, with no coordinator and no agent", () => timersWorkAlone(cluster, hosts.cp1));

  it("gains a worker and loses another, and the rest get only routes and hosts entries", async () => {
    const edit = { nodes: await boot("w3", "worker"), hosts: pick("cp1", "w1", "w3") };
    const kubelet = () => hosts.w1.output("systemctl show -p InvocationID kubelet containerd");
    const before = await kubelet();
    await cluster.apply(edit, "--remove-node", "w2");

    expect(await cluster.readiness()).toEqual(ready("cp1", "w1", "w3"));
    expect(await kubelet()).toBe(before);
    const known = await hosts.w1.output("ip route; cat /etc/hosts");
    expect(known).toContain(`10.233.67.0/24 via ${hosts.w3.address}`);
    expect(known).not.toContain(hosts.w2.address);
    expect(
      await hosts.w2.output("ps -eo comm=; find /etc/kubernetes /usr/local/bin -type f; cat /etc/hosts"),
    ).not.toMatch(/kube|kkctl/);
    await eventually(async () => expect((await get("deployment", "web")).status.readyReplicas).toBe(2), WAIT);
    await lab.remove(hosts.w2);
  });

  it("grows to three control planes, and drops a worker that is dead", async () => {
    await lab.remove(hosts.w3);
    const nodes = { ...(await boot("cp2", "control-plane")), ...(await boot("cp3", "control-plane")) };
    await cluster.apply({ nodes, hosts: pick("cp1", "cp2", "cp3", "w1") }, "--remove-node", "w3");
    expect(await cluster.readiness()).toEqual(ready("cp1", "cp2", "cp3", "w1"));
    expect(Object.keys(await etcdMembers(hosts.cp3)).sort()).toEqual(["cp1", "cp2", "cp3"]);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  /** Through the endpoint's name, as the node's own kubelet goes, and to a path that needs etcd. */
  const reachesApi = (host) => {
    const client = [
      "--cacert",
      "/etc/kubernetes/pki/ca.crt",
      "--cert",
      "/var/lib/kubelet/pki/kubelet-client-current.pem",
    ];
    const url = `https://api.lab.internal:6443/api/v1/nodes/${host.name}`;
    return eventually(() => host.exec(["curl", "-sSfm5", ...client, url]), WAIT);
  };

  it("keeps the API reachable from the other nodes while any one control plane is off", async () => {
    for (const off of pick("cp3", "cp2", "cp1")) {
      await off.powerOff();
      for (const host of cluster.plan.hosts.filter((other) => other !== off)) await reachesApi(host);
      if (off === hosts.cp1) break; // it stays dead for the next test
      await off.powerOn();
      await reachesApi(off);
    }
  });

  it("replaces a dead control plane under its old name", async () => {
    const before = await etcdMembers(hosts.cp2);
    await lab.remove(hosts.cp1);
    const nodes = await boot("cp1", "control-plane");
    await cluster.apply({ nodes, hosts: pick("cp1", "cp2", "cp3", "w1") });
    expect(await cluster.readiness()).toEqual(ready("cp1", "cp2", "cp3", "w1"));
    const after = await etcdMembers(hosts.cp1);
    expect(after).toEqual({ ...before, cp1: after.cp1 });
    expect(after.cp1).not.toBe(before.cp1);
  });

  it("brings back a deleted object on all three members", () => restoresDeletedObject(cluster));
});
