import { afterAll, beforeAll, expect, it, onTestFinished } from "vitest";
import { runFirstRelease } from "../support/first-release.ts";
import {
  BUSYBOX_IMAGE,
  createLab,
  describeLab,
  eventually,
  LabCluster,
  labPlan,
  runKkctl,
  spawnKkctl,
  startRegistry,
  VERSIONS,
} from "../support/index.ts";

const WAIT = { timeout: 150_000 };

describeLab("the logs of real pods", () => {
  let lab, cluster, node;
  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    node = await lab.up("n1", { variant: "containerd" });
    const kubelet = { config: { containerLogMaxSize: "50Ki", containerLogMonitorInterval: "3s" } };
    cluster = new LabCluster(lab, { hosts: [node], kubernetes: true, registry, spec: { kubernetes: { kubelet } } });
    await cluster.apply();
  });
  afterAll(() => lab?.destroy());

  async function follow(pod) {
    const { child } = await spawnKkctl(["logs", "n1", "--pod", pod, "--since", "1h", "--follow"], { lab });
    onTestFinished(() => void child.kill("SIGINT"));
    let seen = "";
    child.stdout.on("data", (chunk) => {
      seen += chunk;
    });
    return () => seen;
  }

  it("are followed through the kubelet's rotations and a restart, with each line whole and once", async () => {
    // A line of 20,000 characters is more than containerd writes in one record.
    const script = "for i in $(seq 30); do printf '%020000d\\n' $i; sleep 0.5; done; printf 'last words'; exit 1";
    const containers = [{ name: "app", image: BUSYBOX_IMAGE, command: ["sh", "-c", script] }];
    const pod = {
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name: "counter" },
      spec: { hostNetwork: true, containers },
    };
    await node.writeFile("/etc/kubernetes/manifests/counter.yaml", JSON.stringify(pod));
    await eventually(() => node.exec("ls /var/log/pods/default_counter-*/app/0.log"), WAIT);
    const seen = await follow("default/counter");
    await eventually(() => node.exec("ls /var/log/pods/default_counter-*/app/*.gz"), WAIT);
    await eventually(async () => expect(seen().includes("#1: last words")).toBe(true), WAIT);
    for (const attempt of [0, 1]) {
      const lines = [...seen().matchAll(new RegExp(`^\\S+ counter-n1/app#${attempt}: (.*)$`, "gm"))];
      const said = lines.map(([, text]) => (text.length === 20_000 ? Number(text) : text.slice(0, 20)));
      expect(said).toEqual([...Array.from({ length: 30 }, (_, index) => index + 1), "last words"]);
    }
  });

  it("say why the API server keeps crashing, also with the kubelet and containerd stopped", async () => {
    const seen = await follow("kube-apiserver");
    await eventually(async () => expect(seen()).toContain("Serving securely"));
    await node.exec("sed -i 's/--allow-privileged/--alow-privileged/' /etc/kubernetes/manifests/kube-apiserver.yaml");
    await eventually(async () => expect(/#2: .*unknown flag: --alow-privileged/.test(seen())).toBe(true), WAIT);
    await expect(cluster.kubectl(["get", "--raw=/readyz"])).rejects.toThrow();

    const stop = await cluster.kkctl("exec", "n1", "--", "systemctl", "stop", "kubelet", "containerd");
    expect(stop).toMatchObject({ exitCode: 0 });
    const { stdout } = await cluster.kkctl("logs", "n1", "--pod", "kube-apiserver", "--lines", "3");
    expect(stdout).toMatch(/kube-apiserver-n1\/kube-apiserver#2: .*unknown flag: --alow-privileged/);
    expect((await cluster.kkctl("logs", "n1", "--unit", "kube-apiserver")).stderr).toContain("--pod kube-apiserver");
  });
});

describeLab("exec and logs with kkctl 0.1.0's agent", () => {
  it("name the upgrade, after which they work", async () => {
    const lab = await createLab();
    onTestFinished(() => lab.destroy());
    const host = await lab.up("n1");
    const { path } = await labPlan(lab, { spec: {} });
    await runFirstRelease(["apply", path], lab);
    const exec = ["exec", "n1", "--", "touch", "/run/ran"];
    const upgrade = { exitCode: 1, stderr: expect.stringContaining("kkctl agent upgrade PLAN") };
    expect(await runKkctl(exec, { lab })).toMatchObject({ ...upgrade, stdout: "n1: not-run" });
    expect(await runKkctl(["logs", "n1"], { lab })).toMatchObject(upgrade);
    expect(await runKkctl(["agent", "upgrade", path], { lab })).toMatchObject({ exitCode: 0 });
    expect(await runKkctl(exec, { lab })).toMatchObject({ exitCode: 0 });
    expect(await host.exists("/run/ran")).toBe(true);
  });
});
