import { readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { parse, stringify } from "yaml";
import { merge } from "../lab/plan.ts";
import {
  createLab,
  describeLab,
  eventually,
  LabCluster,
  labPlan,
  runKkctl,
  spawnKkctl,
  startRegistry,
  VERSIONS,
  webPod,
  webService,
} from "../support/index.ts";
import { NO_WRITEBACK, printed } from "./power.ts";
import { ADD_SWAP_PARTITION, activeSwap } from "./swap.ts";

const PATIENTLY = { timeout: 15 * 60_000, interval: 10_000 };

const ADD_SWAP = `${ADD_SWAP_PARTITION}
  fallocate --length 64MiB /swapfile && chmod 600 /swapfile && mkswap --quiet /swapfile
  echo '/swapfile none swap sw 0 0' >>/etc/fstab
  systemctl daemon-reload && systemctl restart swap.target`;
const ALL_SWAP = ["/dev/vda2", "/dev/zram0", "/swapfile"];

// The tests share one host and run in order.
describeLab("the README's plan, on a host with swap, firewalld and AppArmor", () => {
  let lab, host, cluster, plan;
  const swap = () => activeSwap(host);
  const kkctl = (...args) => runKkctl(args, { lab });

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes], prefix: "k8s" });
    const packages = ["firewalld", "systemd-zram-generator"];
    host = await lab.up("cp1", { virtual: NO_WRITEBACK, packages, user: { name: "ubuntu" } });
    await host.exec(`${ADD_SWAP}; sync`);
    cluster = new LabCluster(lab, { hosts: [host] });

    // Of what the lab's other plans have, this takes the sources and their versions, and no setting.
    const readme = parse(/```yaml\n(.*?)```/s.exec(await readFile("README.md", "utf8"))[1]);
    const { spec } = parse((await labPlan(lab, { kubernetes: true, registry })).yaml);
    const { downloads, registries, mirrors, ssh, containerd, kubernetes } = spec;
    const sources = {
      nodes: [{ ...readme.spec.nodes[0], address: host.address }],
      ...{ ssh, downloads, registries, mirrors },
      containerd: { ...containerd, config: undefined },
      kubernetes: {
        network: { cniVersion: kubernetes.network.cniVersion },
        etcd: kubernetes.etcd,
        dns: kubernetes.dns,
      },
    };
    plan = join(await lab.tempDir(), "plan.yaml");
    await writeFile(plan, stringify(merge(readme, { spec: sources })));
  });
  afterAll(() => lab?.destroy());

  /** A new pod, which only a node that really works can start, asks itself through its service's name. */
  async function expectWorkingNode(name) {
    const pod = webPod(name, "cp1");
    await eventually(() => cluster.create(pod, webService(name)), PATIENTLY);
    const ask = ["exec", name, "--", "wget", "-qO-", "-T10", `http://${name}.default.svc.cluster.local:8080`];
    await eventually(async () => expect(await cluster.kubectl(ask)).toBe(name), PATIENTLY);
    expect(await cluster.readiness()).toEqual({ cp1: "True" });
    expect(await swap()).toEqual([]);
    expect(await host.output("firewall-cmd --state")).toBe("running");
  }

  /** Runs the firewall's commands that an apply gives. Gives the codes of all its problems. */
  async function applyAndOpenFirewall() {
    const { problems } = JSON.parse((await kkctl("apply", plan, "-o", "json")).stdout);
    for (const { remedy } of problems) await host.exec(/`(firewall-cmd.+?)`/s.exec(remedy)?.[1] ?? "true");
    return problems.map(({ code }) => code).sort();
  }

  it("is refused while the clock is wrong, and gives the firewall's commands", async () => {
    expect(await swap()).toEqual(ALL_SWAP);
    expect(await applyAndOpenFirewall()).toEqual(["unreachable"]);
    await host.exec("date --set='+10 minutes'");
    expect(await applyAndOpenFirewall()).toEqual(["clock-skew", "firewall-active"]);
    expect(await swap()).toEqual(ALL_SWAP);
    await host.exec(["date", `--set=@${Date.now() / 1000}`]);
    await host.exec("sync");
  });

  it("gives a Ready node though the power goes straight after kubeadm init", async () => {
    const { child } = await spawnKkctl(["apply", plan], { lab });
    await printed(child, /cp1: kubeadm init\n\S+ cp1: (?!.*failed).+\n/); // the step after it has begun
    const ca = await host.readFile("/etc/kubernetes/pki/ca.crt");
    await host.powerOff();
    await host.powerOn();
    await child;

    const { exitCode, stderr } = await kkctl("apply", plan);
    expect(exitCode, stderr).toBe(0);
    expect(await host.readFile("/etc/kubernetes/pki/ca.crt")).toBe(ca);
    await expectWorkingNode("first");
    expect(await host.output("stat -fc %T /sys/fs/cgroup")).toBe("cgroup2fs");
    expect(await cluster.kubectl(["exec", "first", "--", "cat", "/proc/self/attr/current"])).toBe(
      "cri-containerd.apparmor.d (enforce)",
    );
  });

  it("comes back from a reboot, with nothing to change", async () => {
    await host.reboot();
    await expectWorkingNode("second");
    expect(await kkctl("diff", plan)).toMatchObject({ exitCode: 0 });
  });

  it("has all its swap again after a reset", async () => {
    expect(await kkctl("reset", "--confirm", "prod")).toMatchObject({ exitCode: 0 });
    expect(await swap()).toEqual(ALL_SWAP);
    await host.reboot();
    expect(await swap()).toEqual(ALL_SWAP);
  });
});
