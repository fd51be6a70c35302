import { afterAll, beforeAll, expect, it } from "vitest";
import { merge } from "../lab/plan.ts";
import {
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  LabCluster,
  runKkctl,
  startRegistry,
  VERSIONS,
  webPod,
} from "../support/index.ts";
import { buildByHand, networkPlugin } from "./by-hand.ts";
import { ENDPOINT, kubekeyFiles } from "./kubekey-file.ts";

const { previousKubernetes: OLD, kubernetes: NEW } = VERSIONS;
const KUBELET_CONFIG = "/var/lib/kubelet/config.yaml";

// The tests share one cluster and run in order.
describeLab("a cluster that bare kubeadm made in KubeKey's layout", () => {
  let lab, registry, cluster, node1, home, before;

  const files = async (hosts, spec = {}) =>
    kubekeyFiles(lab, hosts, {
      spec: merge({ registry: { registryMirrors: [registry.url] }, kubernetes: { version: OLD, maxPods: 110 } }, spec),
      overlay: {
        downloads: { folder: await downloadsFolder([spec.kubernetes?.version ?? OLD]) },
        kubernetes: { network: { plugin: undefined }, dns: undefined, etcd: undefined },
      },
    });
  const upgraded = () => files(lab.hosts, { kubernetes: { version: NEW } });
  const kkctl = async (status, ...args) => {
    const { exitCode, stdout, stderr } = await runKkctl(args, { lab, home });
    expect(exitCode, stdout + stderr).toBe(status);
    return stdout + stderr;
  };
  const runs = async (pod, node) => {
    await eventually(() => cluster.create(webPod(pod, node)));
    await cluster.kubectl(["wait", "--for=condition=Ready", `pod/${pod}`, "--timeout=180s"]);
  };
  /** Every container's process, those of the kubelet and etcd, their settings, and the cluster's own objects. */
  const whatRuns = async () => ({
    containers: await node1.output("ctr -n k8s.io tasks list | sort"),
    units: await node1.output("systemctl show -p MainPID kubelet etcd"),
    files: await node1.output("sha256sum /etc/kubernetes/{*.conf,manifests/*,pki/*.crt} /var/lib/kubelet/config.yaml"),
    objects: await cluster.kubectl([
      ...["get", "daemonsets,deployments,configmaps", "-n", "kube-system", "-o"],
      "jsonpath={range .items[*]}{.metadata.name} {.metadata.generation} {.data}{end}",
    ]),
  });

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    registry = await startRegistry(lab, { port: 5000, kubernetes: [OLD, NEW] });
    node1 = await lab.up("node1", { variant: "containerd" });
    cluster = new LabCluster(lab, { hosts: [node1] });
    await Promise.all([buildByHand(node1, registry), kkctl(0, "agent", "install", await files([node1]))]);
    await cluster.create(networkPlugin());
    await runs("workload", "node1");
    await cluster.kubectl(["-n", "kube-system", "rollout", "status", "daemonset/kube-proxy", "--timeout=180s"]);
    before = await whatRuns();
  });

  afterAll(() => lab?.destroy());

  it("is refused with every way in which it differs from the plan", async () => {
    const kubernetes = { version: NEW, maxPods: 200, apiserverArgs: ["event-ttl=1h"] };
    const output = await kkctl(
      2,
      "apply",
      await files([node1], { kubernetes, network: { kubePodsCIDR: "10.244.0.0/16" } }),
    );
    expect(output).toContain("podCIDR is 10.244.0.0/16 in the plan, and the running cluster has 10.233.64.0/18");
    expect(output).toContain(`version is ${NEW} in the plan, and the running cluster has ${OLD}`);
    expect(output).toContain("maxPods is 200 in the plan, and the running cluster has 110");
    expect(output).toContain("event-ttl is 1h in the plan, and the running cluster has 2h");
  });

  it("shows what differs, and is then adopted with no container restarted", async () => {
    const plan = await files([node1]);
    const shown = await kkctl(3, "diff", plan);
    expect(shown).toContain("adopt the node as it runs");
    expect(shown).toContain("update /etc/containerd/config.toml");
    expect(await kkctl(0, "apply", plan)).toContain("neither renews its certificates nor backs it up");
    expect(await whatRuns()).toEqual(before);
    expect(await node1.readFile("/etc/containerd/config.toml")).not.toContain("mirrors");
    expect(await node1.readFile("/etc/containerd/certs.d/quay.io/hosts.toml")).toContain(registry.url);
    expect(await kkctl(2, "etcd", "backup")).toContain("etcd is external");
  });

  it("gains a node from another coordinator, with the cluster's own kubelet settings and network plugin", async () => {
    const node2 = await lab.up("node2", { variant: "containerd" });
    const plan = await files([node1, node2]);
    home = await lab.tempDir("home");
    await kkctl(0, "apply", plan, "--take-over");
    expect(await cluster.readiness()).toEqual({ node1: "True", node2: "True" });
    await runs("newcomer", "node2");
    const { kubeletconfig } = JSON.parse(await cluster.kubectl(["get", "--raw", "/api/v1/nodes/node2/proxy/configz"]));
    expect(kubeletconfig).toMatchObject({ clusterDNS: ["169.254.25.10"], containerLogMaxSize: "5Mi" });
    expect(await node2.output("ls /etc/cni/net.d")).toBe("10-theirs.conf");
    expect(await node2.readFile("/etc/hosts")).toContain(`${node1.address} ${ENDPOINT}`);
    expect(await whatRuns()).toEqual(before);
    await kkctl(0, "diff", plan);
  });

  it("is not upgraded to a release that has dropped one of its feature gates", async () => {
    const config = await node1.readFile(KUBELET_CONFIG);
    await node1.writeFile(KUBELET_CONFIG, `${config}\nfeatureGates: {PodDisruptionConditions: true}\n`);
    expect(await kkctl(1, "apply", await upgraded())).toContain("unrecognized feature gate: PodDisruptionConditions");
    expect((await whatRuns()).containers).toEqual(before.containers);
    await node1.writeFile(KUBELET_CONFIG, `${config}\nserializeImagePulls: false\n`);
  });

  it("is not upgraded while that would undo an edit of a manifest", async () => {
    const manifest = "/etc/kubernetes/manifests/kube-scheduler.yaml";
    await node1.exec(["sed", "-i", "s/--leader-elect=true/--leader-elect=false/", manifest]);
    expect(await kkctl(2, "diff", await upgraded())).toContain("- --leader-elect=false");
    await node1.exec(["sed", "-i", "s/--leader-elect=false/--leader-elect=true/", manifest]);
  });

  it("is upgraded with its own settings, and without a DNS that it never had", async () => {
    const plan = await upgraded();
    await cluster.kubectl(["delete", "pods", "--all"]);
    await cluster.kubectl(["-n", "kube-system", "set", "env", "daemonset/kube-proxy", "ADDED=by hand"]);
    await kkctl(0, "apply", plan);
    const get = (what, template) => cluster.kubectl(["-n", "kube-system", "get", what, "-o", `jsonpath=${template}`]);
    expect(await get("daemonset/kube-proxy", "{.spec.template.spec.containers[0].env}")).toContain("by hand");
    expect(await get("nodes", "{.items[*].status.nodeInfo.kubeletVersion}")).toBe(`${NEW} ${NEW}`);
    expect(await get("nodes", "{.items[*].spec.unschedulable}")).toBe("");
    expect(await get("pods", "{.items[*].spec.containers[*].image}")).not.toMatch(/v1\.33|coredns/);
    expect(await get("pod/kube-apiserver-node1", "{.spec.containers[0].command}")).toContain("--event-ttl=2h");
    const { kubeletconfig } = JSON.parse(await cluster.kubectl(["get", "--raw", "/api/v1/nodes/node1/proxy/configz"]));
    expect(kubeletconfig).toMatchObject({ serializeImagePulls: false, podPidsLimit: 10_000 });
    await runs("after", "node1");
    await kkctl(0, "diff", plan);
  });

  it("keeps running when the plan is reset, at the release that it was upgraded to", async () => {
    before = await whatRuns();
    await kkctl(0, "reset", "--confirm", "sample", "--purge");
    expect(await node1.output("ctr -n k8s.io images list --quiet")).toContain(`kube-apiserver:${NEW}`);
    expect(await whatRuns()).toEqual(before);
    expect(await node1.output("kubelet --version")).toContain(NEW);
    expect(await node1.readFile("/etc/containerd/config.toml")).toContain('mirrors."quay.io"');
    expect(await node1.exists("/etc/kubernetes/kkctl")).toBe(false);
  });
});
