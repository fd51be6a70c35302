import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, it } from "vitest";
import { webPod, webPodSpec } from "../support/cluster.ts";
import {
  createLab,
  describeLab,
  eventually,
  LabCluster,
  spawnKkctl,
  startRegistry,
  VERSIONS,
} from "../support/index.ts";
import { actAsFirmware, bootIdOf } from "../support/reboots.ts";
import { debVersion, withUpdate } from "../support/updates.ts";

const WAIT = { timeout: 240_000, interval: 1000 };
const NODE_PORT = 30080;
const selector = { app: "web" };

/** Two replicas that are slow to start and have no disruption budget, as most have none. */
function web() {
  const spec = webPodSpec();
  Object.assign(spec.containers[0], {
    readinessProbe: { tcpSocket: { port: 8080 }, initialDelaySeconds: 5, periodSeconds: 1 },
  });
  const template = { metadata: { labels: selector }, spec };
  return [
    { apiVersion: "apps/v1", kind: "Deployment", spec: { replicas: 2, selector: { matchLabels: selector }, template } },
    {
      apiVersion: "v1",
      kind: "Service",
      spec: { type: "NodePort", selector, ports: [{ port: 8080, nodePort: NODE_PORT }] },
    },
  ].map((object) => ({ ...object, metadata: { name: "web" } }));
}

// The tests share one cluster and run in order.
describeLab("maintenance of a cluster with three control planes and two workers", () => {
  let lab, cluster, firmware, w1, w2;

  const json = async (...args) => {
    const { exitCode, stdout, stderr } = await cluster.kkctl(...args, "-o", "json");
    return { exitCode, stderr, ...JSON.parse(stdout) };
  };
  const get = async (...args) => JSON.parse(await cluster.kubectl(["get", ...args, "-o=json"])).items;
  const cordoned = async () =>
    (await get("nodes")).filter(({ spec }) => spec.unschedulable).map(({ metadata }) => metadata.name);
  const webNodes = async () => (await get("pods", "-lapp=web")).map(({ spec }) => spec.nodeName);
  const states = async () =>
    Object.fromEntries((await json("status")).nodes.map(({ name, states }) => [name, states.join()]));
  const webIsUp = () => eventually(() => cluster.kubectl(["rollout", "status", "deploy/web", "--timeout=5s"]), WAIT);

  /** Asks until it is stopped, and gives the rounds in which none of the URLs answered. */
  function keepAsking(urls) {
    const script = `for url in ${urls.join(" ")}; do curl -fsk -m 3 --connect-timeout 0.5 -o /dev/null $url && exit; done; exit 1`;
    let isOn = true;
    const rounds = [];
    const asking = (async () => {
      for (; isOn; await sleep(500)) rounds.push({ at: new Date(), ...(await lab.exec(script, { check: false })) });
    })();
    return async () => {
      isOn = false;
      await asking;
      return { asked: rounds.length, unanswered: rounds.filter(({ exitCode }) => exitCode !== 0).map(({ at }) => at) };
    };
  }

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    const hosts = [];
    for (const name of ["cp1", "cp2", "cp3", "w1", "w2"]) hosts.push(await lab.up(name, { variant: "containerd-1.7" }));
    [w1, w2] = hosts.slice(3);
    const nodes = { cp2: { roles: ["control-plane"] }, cp3: { roles: ["control-plane"] } };
    const spec = { kubernetes: { drainTimeout: "2m" }, rollout: { healthTimeout: "3m" } };
    cluster = new LabCluster(lab, { hosts, kubernetes: true, registry, nodes, spec });
    await cluster.apply();
    firmware = actAsFirmware(hosts);
    await cluster.create(...web());
    await webIsUp();
  });

  afterAll(async () => {
    await firmware?.stop();
    await lab?.destroy();
  });

  it("patches and reboots every node while the API and a Service answer, though the coordinator is killed", {
    timeout: 30 * 60_000,
  }, async () => {
    const everywhere = (work) => Promise.all(lab.hosts.map(work));
    await everywhere((host) => withUpdate(host, "outdated"));
    const runtimes = await everywhere((host) => debVersion(host, "containerd"));
    const boots = await everywhere(bootIdOf);
    const stopApi = keepAsking(lab.hosts.slice(0, 3).map(({ address }) => `https://${address}:6443/readyz`));
    const stopWeb = keepAsking(lab.hosts.map(({ address }) => `http://${address}:${NODE_PORT}/`));

    const { child } = await spawnKkctl(["patch", "--reboot"], { lab, timeout: 25 * 60_000 });
    await Promise.race([child, eventually(() => expect(firmware.log).toContain("cp1 down"), { timeout: 20 * 60_000 })]);
    process.kill(JSON.parse(readFileSync(join(lab.dir, "kkctl-home/embedded/serving.json"))).pid, "SIGKILL");
    const { exitCode, stdout, stderr } = await child;
    const [api, service] = await Promise.all([stopApi(), stopWeb()]);
    expect(exitCode, stderr).toBe(0);

    expect(firmware.log).toEqual(["w1", "w2", "cp1", "cp2", "cp3"].flatMap((name) => [`${name} down`, `${name} up`]));
    expect((await everywhere(bootIdOf)).filter((id) => boots.includes(id))).toEqual([]);
    expect(await everywhere((host) => debVersion(host, "outdated"))).toEqual(Array(5).fill("2.0"));
    expect(stdout).toContain("outdated 1.0 to 2.0");
    expect(await w1.output("apt list --upgradable")).toContain("containerd/");
    expect(await everywhere((host) => debVersion(host, "containerd"))).toEqual(runtimes);
    expect([api.unanswered, service.unanswered]).toEqual([[], []]);
    expect(Math.min(api.asked, service.asked)).toBeGreaterThan(50);
    expect(await cordoned()).toEqual([]);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("keeps a drained node out of service through an apply and a reboot, until it is uncordoned", async () => {
    await cluster.create(webPod("lone", "w1"));
    const drained = await json("drain", "w1");
    expect(drained.run, drained.stderr).toMatchObject({ state: "succeeded", operation: "drain", changedNodes: 1 });
    expect(drained.problems).toMatchObject([{ code: "pods-left", nodes: ["w1"] }]);
    expect(await webNodes()).toEqual(["w2", "w2"]);
    expect((await json("status", "w1")).nodes).toMatchObject([{ states: ["drained"], cordon: "drained" }]);

    await cluster.apply({ nodes: { w1: { labels: { rack: "b" } } } });
    expect(await json("reboot", "--limit", "rack=b")).toMatchObject({ exitCode: 0 });
    expect(await cordoned()).toEqual(["w1"]);

    await w1.exec("systemctl stop kubelet");
    await cluster.kubectl(["delete", "pod", "lone", "--wait=false"]);
    const uncordoning = json("uncordon", "w1");
    await sleep(8000);
    expect(await cordoned()).toEqual(["w1"]);
    await w1.exec("systemctl start kubelet");
    expect(await uncordoning).toMatchObject({ exitCode: 0 });
    expect(await cordoned()).toEqual([]);
  });

  it("reboots no node whose pods a disruption budget keeps, and blames that node", async () => {
    await webIsUp();
    const spec = { minAvailable: 2, selector: { matchLabels: selector } };
    await cluster.create({ apiVersion: "policy/v1", kind: "PodDisruptionBudget", metadata: { name: "web" }, spec });
    await cluster.apply({ spec: { kubernetes: { drainTimeout: "10s" } } });
    const boot = await bootIdOf(w2);
    const { run, problems } = await json("reboot", "w2");
    expect(run).toMatchObject({ state: "failed", failedNodes: ["w2"], behind: ["w2"] });
    expect(problems[0]).toMatchObject({ nodes: ["w2"], message: expect.stringContaining("disruption budget") });
    expect(await bootIdOf(w2)).toBe(boot);
    expect(await states()).toMatchObject({ w1: "ok", w2: "cordoned" });

    expect(await json("reboot", "--if-needed")).toMatchObject({ exitCode: 0, nodes: [] });
    expect(await cordoned()).toEqual([]);
    await cluster.kubectl(["delete", "pdb", "web"]);
  });

  it("stops at a control plane that does not come back, and then reboots no other", async () => {
    firmware.log.length = 0;
    firmware.stuck.add("cp2");
    const { run, stderr } = await json("reboot", "cp2", "cp3", "--no-drain", "--timeout", "20s");
    expect(run, stderr).toMatchObject({ state: "failed", behind: ["cp2", "cp3"] });
    expect(await json("reboot", "cp3")).toMatchObject({ exitCode: 1, run: { changedNodes: 0 } });
    await eventually(() => expect(firmware.log).toEqual(["cp2 down"]), WAIT);
  });
});
