import { afterAll, beforeAll, expect, it } from "vitest";
import { KUBELET, kubeletConfigOf, runRemedies } from "../cluster/effect.ts";
import { createLab, describeLab, eventually, LabCluster, startRegistry, VERSIONS } from "../support/index.ts";

const WAIT = { timeout: 240_000 };
const MANIFEST = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const FILE = "/etc/kkctl/kubelet.yaml";

// The tests share one node and run in order.
describeLab("what a node's running programs use", () => {
  let lab, cluster, node;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    node = await lab.up("n1", { variant: "containerd" });
    const apiServer = { extraArgs: { "event-ttl": "2h", "authorization-mode": "Node,RBAC" } };
    const spec = { files: KUBELET.files, kubernetes: { apiServer, kubelet: KUBELET.settings } };
    cluster = new LabCluster(lab, { hosts: [node], kubernetes: true, registry, spec });
  });

  afterAll(() => lab?.destroy());

  const status = async () => JSON.parse((await cluster.kkctl("status", "-o", "json")).stdout).nodes[0];
  const refusal = async (edit = {}) => {
    const { exitCode, stdout } = await cluster.attempt("apply", edit, "-o", "json");
    expect(exitCode).toBe(1);
    return JSON.parse(stdout).problems.filter(({ warning }) => !warning);
  };
  const apiServerRunsWith = (flag) =>
    eventually(async () => {
      expect(await node.output("pgrep -a kube-apiserver")).toContain(flag);
      await cluster.kubectl(["get", "--raw=/readyz"]);
    }, WAIT);

  it("refuses a new host with a packaged kubelet's drop-in before any change", async () => {
    const dropIn = "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm's.conf";
    await node.writeFile(dropIn, "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet $KUBELET_CONFIG_ARGS\n");
    const problems = await refusal();
    expect(problems).toMatchObject([{ code: "not-in-effect", message: expect.stringContaining(dropIn) }]);
    expect(await node.exists(FILE)).toBe(false);
    await runRemedies(lab, problems);
    await cluster.apply();
    expect(await status()).toMatchObject({ states: ["ok"], health: [] });
  });

  it("restarts a kubelet whose file was put back without a restart", async () => {
    const planned = await node.readFile(FILE);
    await node.writeFile(FILE, planned.replace("readOnlyPort: 0", "readOnlyPort: 10255"));
    await node.exec("systemctl restart kubelet");
    await eventually(async () => expect((await kubeletConfigOf(cluster, "n1")).readOnlyPort).toBe(10255), WAIT);
    await node.writeFile(FILE, planned);
    expect(await cluster.attempt("diff")).toMatchObject({
      exitCode: 3,
      stdout: expect.stringMatching(/restarts kubelet.*- readOnlyPort: 10255\s+\+ readOnlyPort: 0/s),
    });
    await cluster.apply();
    expect(await node.output("ss -ltn")).not.toContain(":10255");
  });

  it("warns of a copy of a manifest, and refuses a change that the copy would undo", async () => {
    // Even a true copy restarts the pod, as its file's name is part of its identity.
    const before = await node.output("pgrep kube-apiserver");
    await node.exec(["cp", MANIFEST, `${MANIFEST}.orig`]);
    await eventually(async () => expect(await node.output("pgrep kube-apiserver")).not.toContain(before), WAIT);
    await apiServerRunsWith("--event-ttl=2h");
    const health = [{ code: "effect-in-doubt", message: expect.stringContaining(".orig is a second manifest") }];
    await eventually(async () => expect(await status()).toMatchObject({ states: ["ok"], health }), WAIT);
    const problems = await refusal({ spec: { kubernetes: { apiServer: { extraArgs: { "event-ttl": "3h" } } } } });
    expect(problems).toMatchObject([{ message: expect.stringContaining(".orig is a second manifest") }]);
    expect(await node.readFile(MANIFEST)).toContain("--event-ttl=2h");
  });

  it("finds an API server that runs from the copy, and has the plan's back after the remedy", async () => {
    await node.writeFile(`${MANIFEST}.orig`, (await node.readFile(MANIFEST)).replace("ttl=2h", "ttl=9h"));
    await apiServerRunsWith("--event-ttl=9h");
    const problems = await refusal();
    expect(problems[0].message).toContain("--event-ttl is 9h in the running kube-apiserver, and 2h in the plan");
    await runRemedies(lab, problems);
    await apiServerRunsWith("--event-ttl=2h");
    await cluster.apply();
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("calls it not known, and neither fine nor drift, while the API server is down", async () => {
    const [pid] = (await node.output("pgrep kube-apiserver")).split("\n");
    await node.exec(`mv /etc/kubernetes/pki/sa.pub /root/ && kill -KILL ${pid} && systemctl restart kubelet`);
    const { states, drift, health } = await status();
    await node.exec("mv /root/sa.pub /etc/kubernetes/pki/");
    expect({ states, drift }).toEqual({ states: ["unhealthy"], drift: [] });
    expect(health.filter(({ code }) => code === "effect-in-doubt").map(({ message }) => message)).toEqual(
      expect.arrayContaining([
        expect.stringMatching(/not known which \w+ kube-apiserver has/),
        expect.stringContaining("the kubelet's configuration is not known"),
      ]),
    );
    await eventually(async () => expect(await status()).toMatchObject({ states: ["ok"], health: [] }), WAIT);
  });
});
