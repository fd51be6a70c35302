import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { routePods } from "../adoption/by-hand.ts";
import { createLab, eventually, spawnKkctl, webPod } from "../support/index.ts";
import { describeUpstream } from "./folder.ts";
import { buildWithKubeKey, NEW, OLD, PARTS } from "./kubekey-cluster.ts";

const MANIFESTS = "/etc/kubernetes/manifests";
const CONTROL_PLANES = ["--limit", "node1", "--limit", "node2"];
const SPEC = {
  roleGroups: { etcd: ["node1", "node2"], "control-plane": ["node1", "node2"], worker: ["node3"] },
  etcd: { type: "kubeadm" },
};
const IMPATIENT = { rollout: { waitForAgent: "20s" }, kubernetes: { drainTimeout: "45s" } };

// The tests share one cluster and run in order.
describeUpstream("two control planes that KubeKey built, with a stacked etcd", PARTS, () => {
  let lab, cluster, hosts, filesAt, kkctl, push, create, runs, get, etcdBefore;

  const manifest = (host, component) => host.readFile(`${MANIFESTS}/${component}.yaml`);
  const addFlag = (host, component, after, flag) =>
    host.exec(
      `sed '/- ${after}/a\\    - ${flag}' ${MANIFESTS}/${component}.yaml >/tmp/edited && cp /tmp/edited ${MANIFESTS}/${component}.yaml`,
    );
  const commandLine = (host, program) =>
    host.output(`for p in /proc/[0-9]*; do tr '\\0' ' ' <$p/cmdline; echo; done 2>/dev/null | grep '^${program} '`);
  const etcds = () => Promise.all(hosts.slice(0, 2).map((host) => manifest(host, "etcd")));
  const kubelets = async () => (await get("nodes", "{.items[*].status.nodeInfo.kubeletVersion}")).split(" ");
  const served = async (host) =>
    JSON.parse(await host.output(`curl -skm 3 https://${host.address}:6443/version`)).gitVersion;
  /** Applies the new version to the control planes, and calls `interrupt` once `isTime` holds. */
  const interrupted = async (isTime, interrupt) => {
    const { child } = await spawnKkctl(["apply", await filesAt(NEW), "--verbose", ...CONTROL_PLANES], { lab });
    let hasEnded = false;
    void child.then(() => (hasEnded = true));
    await eventually(() => hasEnded || isTime(), { timeout: 300_000, interval: 500 });
    expect(hasEnded, "the run ended before it could be interrupted").toBe(false);
    if (!hasEnded) await interrupt(child);
    return (await child).exitCode;
  };
  const killAgent = (host) => host.exec("systemctl kill --signal=KILL kk-agent");

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const built = await buildWithKubeKey(lab, ["node1", "node2", "node3"], SPEC, IMPATIENT);
    ({ cluster, hosts, filesAt, kkctl, push, create, runs, get } = built);
    await push(NEW);
    for (const host of hosts) {
      await host.exec(`sed -i 's/^maxPods:.*/maxPods: ${host.octet + 60}/' /var/lib/kubelet/config.yaml`);
    }
    etcdBefore = await etcds();
  });

  afterAll(() => lab?.destroy());

  it("is adopted", async () => {
    const plan = await filesAt(OLD);
    await kkctl(0, "agent", "install", plan);
    await kkctl(0, "apply", plan);
    await kkctl(3, "diff", await filesAt(NEW));
  });

  it("refuses an edited manifest until the flag is in kubeadm-config", async () => {
    for (const host of hosts.slice(0, 2))
      await addFlag(host, "kube-controller-manager", "--use-service-account", "--v=1");
    expect(await kkctl(2, "diff", await filesAt(NEW))).toContain("--v=1");
    const config = parse(await get("configmap/kubeadm-config", "{.data.ClusterConfiguration}"));
    config.controllerManager.extraArgs.push({ name: "v", value: "1" });
    const patch = JSON.stringify({ data: { ClusterConfiguration: stringify(config) } });
    await cluster.kubectl(["-n", "kube-system", "patch", "configmap/kubeadm-config", "--patch", patch]);
    await kkctl(3, "diff", await filesAt(NEW));
  });

  it("halts when the first control plane's agent is killed between two components", async () => {
    const exitCode = await interrupted(
      async () => (await manifest(hosts[0], "kube-controller-manager")).includes(NEW),
      async () => {
        await killAgent(hosts[0]);
        await hosts[0].exec("systemctl stop kk-agent");
      },
    );
    await hosts[0].exec("systemctl start kk-agent");
    expect(exitCode).toBe(1);
    await eventually(async () => kkctl(3, "diff", await filesAt(NEW)));
  });

  it("resumes, outlives kkctl, and is cancelled between the control planes", async () => {
    await interrupted(
      async () => (await manifest(hosts[0], "kube-scheduler")).includes(NEW),
      async (child) => {
        child.kill("SIGKILL");
        await child;
        await eventually(() => kkctl(0, "runs", "cancel"));
        await cluster.kkctl("runs", "watch");
      },
    );
    expect([await served(hosts[0]), await served(hosts[1])]).toEqual([NEW, OLD]);
    await eventually(async () => !(await hosts[0].exists("/usr/local/bin/.kkctl-kubeadm")));
  });

  it("refuses an edit made meanwhile on the second control plane", async () => {
    await addFlag(hosts[1], "kube-scheduler", "--leader-elect=", "--v=2");
    expect(await kkctl(2, "diff", await filesAt(NEW))).toContain("--v=2");
    await hosts[1].exec(`sed -i /--v=2/d ${MANIFESTS}/kube-scheduler.yaml`);
  });

  it("goes on when the second control plane's agent is killed as its API server restarts", async () => {
    const isRestarting = async () => (await manifest(hosts[1], "kube-apiserver")).includes(NEW);
    expect(await interrupted(isRestarting, () => killAgent(hosts[1]))).toBe(0);
    // A new kubelet restarts the static pods, and the run must not end before that has happened.
    const containers = () =>
      Promise.all(
        hosts.slice(0, 2).map((host) => host.output("crictl ps --quiet --name 'etcd|kube-apiserver' | sort")),
      );
    const atTheEnd = await containers();
    expect(atTheEnd.map((ids) => ids.split("\n").length)).toEqual([2, 2]);
    await sleep(15_000);
    expect(await containers()).toEqual(atTheEnd);
  });

  it("has upgraded the control planes alone, and kept the flag", async () => {
    await kkctl(0, "apply", await filesAt(NEW), ...CONTROL_PLANES);
    expect(await kubelets()).toEqual([NEW, NEW, OLD]);
    for (const host of hosts.slice(0, 2)) {
      expect(await served(host)).toBe(NEW);
      expect(await commandLine(host, "kube-controller-manager")).toContain("--v=1");
    }
  });

  it("leaves a worker that cannot be drained, and upgrades it once it can be", async () => {
    const plan = await filesAt(NEW);
    await create({
      ...{ apiVersion: "apps/v1", kind: "Deployment", metadata: { name: "held" } },
      spec: {
        selector: { matchLabels: { app: "held" } },
        template: { metadata: { labels: { app: "held" } }, spec: webPod("held", "node3").spec },
      },
    });
    await cluster.kubectl(["rollout", "status", "deployment/held", "--timeout=90s"]);
    await cluster.kubectl(["create", "pdb", "held", "--selector=app=held", "--min-available=1"]);
    expect(await kkctl(1, "apply", plan)).toContain("held");
    expect(await kubelets()).toEqual([NEW, NEW, OLD]);
    await cluster.kubectl(["delete", "pdb/held", "deployment/held"]);
    await kkctl(0, "apply", plan);
    expect(await kubelets()).toEqual([NEW, NEW, NEW]);
    expect(await get("nodes", "{.items[*].spec.unschedulable}")).toBe("");
    expect(await get("nodes", "{.items[*].status.capacity.pods}")).toBe("71 72 73");
    expect(await get("pods", "{.items[*].spec.containers[*].image}")).not.toContain(OLD);
    expect(await etcds()).toEqual(etcdBefore);
    await kkctl(0, "diff", plan);
  });

  it("is backed up and has its certificates renewed", async () => {
    const serials = () =>
      Promise.all(
        hosts
          .slice(0, 2)
          .map((host) =>
            host.output(`openssl s_client -connect ${host.address}:6443 2>/dev/null | openssl x509 -noout -serial`),
          ),
      );
    await kkctl(0, "etcd", "backup", "--out", `${await lab.tempDir("backup")}/etcd.db`);
    const before = await serials();
    await kkctl(0, "certs", "renew");
    for (const serial of await serials()) expect(before).not.toContain(serial);
  });

  it("comes back from a power cut", async () => {
    for (const host of hosts.slice(1)) await host.powerOff();
    for (const host of hosts.slice(1)) await host.powerOn();
    await routePods(hosts);
    await eventually(async () => expect(await served(hosts[1])).toBe(NEW), { timeout: 90_000, interval: 1000 });
    await runs("after", "node3");
    await kkctl(0, "diff", await filesAt(NEW));
    await kkctl(0, "status");
  });
});
