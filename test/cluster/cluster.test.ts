import { rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import {
  createLab,
  describeLab,
  downloadsFolder,
  eventually,
  LabCluster,
  runtimeVersions,
  startRegistry,
  VERSIONS,
  webPod,
  webService,
} from "../support/index.ts";
import { KUBELET, kubeletConfigOf, kubeletDropIn, runRemedies } from "./effect.ts";

const ALL_READY = { cp1: "True", w1: "True", w2: "True" };
const WAIT = { timeout: 120_000 };
const THEIR_RULE = "-A INPUT -s 192.0.2.7/32 -j DROP";

// The tests share one cluster and run in order.
describeLab("a cluster from hosts that have only sshd", () => {
  let lab, cluster, registry, cp1, w1, w2;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    registry = await startRegistry(lab, { port: 5000, kubernetes: [VERSIONS.kubernetes] });
    cp1 = await lab.up("cp1");
    w1 = await lab.up("w1", { user: { name: "ops", password: 'pa"ss\\word' }, sshPort: 2222 });
    w2 = await lab.up("w2", { hostname: "VM-1-a" });

    // A floating address that would be picked first, a local DNS stub, and cloud-init in charge of /etc/hosts.
    await cp1.exec("ip address add 10.98.0.5/24 dev eth0 && ip route replace default via 10.98.0.1 src 10.98.0.5");
    await w1.writeFile("/run/systemd/resolve/resolv.conf", "nameserver 10.99.0.1\n");
    await w1.writeFile("/etc/resolv.conf", "nameserver 127.0.0.53\n");
    await w2.writeFile("/etc/cloud/cloud.cfg", "manage_etc_hosts: true\n");
    await w2.writeFile("/etc/cloud/templates/hosts.debian.tmpl", "127.0.0.1 localhost\n");

    cluster = new LabCluster(lab, {
      hosts: [cp1, w1, w2],
      kubernetes: true,
      registry,
      nodes: { w1: { labels: { zone: "a" } }, w2: { taints: [{ key: "slow", effect: "PreferNoSchedule" }] } },
      spec: { containerd: { source: "package" }, files: KUBELET.files, kubernetes: { kubelet: KUBELET.settings } },
    });
  });

  afterAll(() => lab?.destroy());

  const podReachesServiceOnOtherWorker = async () => {
    await eventually(() => cluster.create(webPod("client", "w1"), webPod("server", "w2"), webService("server")));
    const get = (path) =>
      cluster.kubectl([
        "exec",
        "client",
        "--",
        "wget",
        "-qO-",
        "-T3",
        `http://server.default.svc.cluster.local:8080/${path}`,
      ]);
    await eventually(async () => expect(await get("")).toBe("server"), { timeout: 120_000 });
    // Traffic between pods keeps its source address.
    expect(await get("cgi-bin/peer")).toContain(
      await cluster.kubectl(["get", "pod", "client", "-o=jsonpath={.status.podIP}"]),
    );
  };

  /** Changes if a unit or a container restarts, or if a file is written. */
  const fingerprint = (host) =>
    host.output(`
      systemctl show -p InvocationID kubelet containerd kk-agent kkctl-pod-network
      ctr -n k8s.io tasks list | grep RUNNING | sort
      find /etc /usr/local /opt -type f -printf '%p %T@\\n' | sort | sha256sum`);

  it("fails, and deletes nothing, on a host with an earlier cluster's data", async () => {
    await cp1.writeFile("/var/lib/etcd/member/db", "theirs");
    for (const _ of ["once", "again"]) {
      expect(await cluster.attempt("apply")).toMatchObject({
        exitCode: 1,
        stderr: expect.stringContaining("earlier cluster"),
      });
    }
    await cp1.exec("rm /var/lib/etcd/member/db && rmdir /var/lib/etcd/member");
  });

  it("names the node, the step and kubeadm's own error when init stops half-way", async () => {
    const initConfiguration = { timeouts: { controlPlaneComponentHealthCheck: "100ms" } };
    const { exitCode, stderr } = await cluster.attempt("apply", {
      spec: { kubernetes: { kubeadm: { initConfiguration } } },
    });
    expect(stderr).toMatch(/error \[command-failed\].*wait-control-plane.*node: +cp1\n +step: +kubeadm:init/s);
    expect(exitCode).toBe(1);
    expect(await cp1.exists("/etc/kubernetes/manifests/kube-apiserver.yaml")).toBe(true);
  });

  it("carries on once that is mended, to three Ready nodes", async () => {
    await cluster.apply();
    expect(await cluster.readiness()).toEqual(ALL_READY);
    expect(await w1.output("dpkg-query -W containerd")).toContain((await runtimeVersions()).containerd.slice(1));
    expect((await w1.exec("command -v node", { check: false })).exitCode).toBe(1);
    expect((await registry.requests()).some(({ path }) => path.includes("/pause/"))).toBe(true);
  });

  it("lets a pod on one worker reach a Service on another by name", podReachesServiceOnOtherWorker);

  it("gives each node its name, address, labels, taints and settings", async () => {
    const [control, first, second] = JSON.parse(await cluster.kubectl(["get", "nodes", "-o=json"])).items;
    expect(control.status.addresses).toContainEqual({ type: "InternalIP", address: cp1.address });
    expect(await cp1.readFile("/etc/kubernetes/manifests/etcd.yaml")).toContain(
      `--listen-peer-urls=https://${cp1.address}:`,
    );
    expect(control.spec.taints).toEqual([{ key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" }]);
    expect(first.metadata.labels).toMatchObject({ zone: "a", "node-role.kubernetes.io/worker": "" });
    expect(first.status.capacity.pods).toBe("50");
    expect(second.spec).toMatchObject({ podCIDR: "10.233.66.0/24", taints: [{ key: "slow" }] });
    expect(await w2.output("hostname")).toBe("VM-1-a");
    expect(await w1.readFile("/etc/kkctl/kubelet.yaml")).toContain("resolvConf: /run/systemd/resolve/resolv.conf");
    expect(await w2.readFile("/etc/cloud/templates/hosts.debian.tmpl")).toContain(`${cp1.address} api.lab.internal`);
  });

  it("changes and restarts nothing when applied again", async () => {
    const before = await Promise.all(lab.hosts.map(fingerprint));
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
    const { stdout } = await cluster.apply({}, "-o", "json");
    expect(JSON.parse(stdout).run.changedNodes).toBe(0);
    expect(await Promise.all(lab.hosts.map(fingerprint))).toEqual(before);
    expect((await w1.readFile("/etc/hosts")).match(/BEGIN kkctl/g)).toHaveLength(1);
  });

  it("shows the nodes as healthy, and gives a kubeconfig that works from the operator's machine", async () => {
    const { nodes } = JSON.parse((await cluster.kkctl("status", "-o", "json")).stdout);
    expect(nodes.map(({ name, states }) => [name, ...states])).toEqual(["cp1", "w1", "w2"].map((name) => [name, "ok"]));
    expect(nodes.flatMap(({ health }) => health)).toEqual([]);
    const { stdout: input } = await cluster.kkctl("kubeconfig");
    const kubeconfig = join(await lab.tempDir("kubeconfig"), "config");
    await writeFile(kubeconfig, input);
    const kubectl = join(await downloadsFolder(), `dl.k8s.io/release/${VERSIONS.kubernetes}/bin/linux/amd64/kubectl`);
    const listed = await lab.exec([
      kubectl,
      `--kubeconfig=${kubeconfig}`,
      `--cache-dir=${dirname(kubeconfig)}`,
      "get",
      "nodes",
      "-o=name",
    ]);
    expect(listed.stdout).toBe("node/cp1\nnode/w1\nnode/w2");
  });

  it("names what overrides the plan in running programs, and mends them once that is gone", async () => {
    const [manifest, copy] = ["yaml", "yaml.bak"].map((end) => `/etc/kubernetes/manifests/kube-scheduler.${end}`);
    const command = (await w1.readFile("/etc/systemd/system/kubelet.service")).match(/^ExecStart=(.*\\\n)*.*/m)[0];
    await cp1.writeFile(copy, (await cp1.readFile(manifest)).replace("--leader-elect=true", "--leader-elect=false"));
    await w1.writeFile("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=7\n");
    await w1.writeFile(
      "/usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf",
      `[Service]\nEnvironmentFile=-/etc/default/kubelet\nExecStart=\n${command} $KUBELET_EXTRA_ARGS\n`,
    );
    await w2.writeFile("/etc/kubelet.d/90-theirs.conf", kubeletDropIn({ maxPods: 8 }));
    for (const host of [w1, w2]) await host.exec("systemctl daemon-reload && systemctl restart kubelet");
    const maxPods = () => Promise.all(["w1", "w2"].map(async (name) => (await kubeletConfigOf(cluster, name)).maxPods));
    const scheduler = () => cp1.output("pgrep -a kube-scheduler");
    await eventually(async () => expect(await maxPods()).toEqual([7, 8]), WAIT);
    await eventually(async () => expect(await scheduler()).toContain("--leader-elect=false"), WAIT);

    const { nodes } = JSON.parse((await cluster.kkctl("status", "-o", "json")).stdout);
    expect(nodes.map(({ drift }) => drift.map(({ diff }) => diff).join())).toEqual([
      expect.stringContaining("- --leader-elect: false\n+ --leader-elect: true"),
      expect.stringContaining("- --max-pods: 7\n- maxPods: 7\n+ maxPods: 50"),
      expect.stringContaining("- maxPods: 8\n+ maxPods: 50"),
    ]);
    const { exitCode, stdout } = await cluster.attempt("apply", {}, "-o", "json");
    const { problems } = JSON.parse(stdout);
    const said = problems.map(({ message }) => message).join("\n");
    expect(said).toMatch(/yaml.bak is a second manifest.*\n--leader-elect is false .* and true in the plan/);
    expect(said).toMatch(/10-kubeadm.conf replaces.*\n--max-pods is 7 .*set in \/etc\/default\/kubelet/);
    expect(said).toContain("maxPods is 50 in the plan, but /etc/kubelet.d/90-theirs.conf overrides it with 8");
    expect(exitCode).toBe(1);

    // The files are then right, and the kubelets are not.
    await runRemedies(lab, problems);
    expect(await maxPods()).toEqual([7, 8]);
    await cluster.apply();
    expect(await maxPods()).toEqual([50, 50]);
    await eventually(async () => expect(await scheduler()).toContain("--leader-elect=true"), WAIT);
  });

  it("rolls back a setting that the kubelet ignores", async () => {
    const before = await w1.readFile("/etc/kkctl/kubelet.yaml");
    const config = { failSwapon: false, authentication: { webhook: { cacheTtl: "1m" } } };
    const { exitCode, stderr } = await cluster.attempt("apply", { spec: { kubernetes: { kubelet: { config } } } });
    expect(stderr).toMatch(/not-in-effect.*failSwapon is false in the plan, but the kubelet v\S+ has no such field/s);
    expect(stderr).toContain("authentication.webhook.cacheTtl is 1m in the plan");
    expect(exitCode).toBe(1);
    expect(await w1.readFile("/etc/kkctl/kubelet.yaml")).toBe(before);
  });

  it("lets a node read a kubelet's configuration, and not run commands through it", async () => {
    const ask = (path) =>
      w1.output([
        ...["curl", "-sko", "/dev/null", "-w%{http_code}", "--cert", "/var/lib/kubelet/pki/kubelet-client-current.pem"],
        `https://127.0.0.1:10250${path}`,
      ]);
    await eventually(async () => expect(await ask("/configz")).toBe("200"), WAIT);
    expect([await ask("/pods"), await ask("/exec/default/client/web")]).toEqual(["403", "403"]);
  });

  it("shows a node that Kubernetes does not have as unhealthy, and mends it with apply", async () => {
    await w2.exec("systemctl stop kubelet");
    await cluster.kubectl(["delete", "node", "w2"]);
    const { stdout } = await cluster.kkctl("status", "w2");
    expect(stdout).toMatch(/unhealthy.*the node is not Ready: it is not registered/s);
    await cluster.apply();
    expect(JSON.parse(await cluster.kubectl(["get", "node", "w2", "-o=json"])).spec.podCIDR).toBe("10.233.66.0/24");
  });

  it("refuses every omission that would destroy, even with --yes", async () => {
    const refusal = async (result, text) =>
      expect(await result).toMatchObject({ exitCode: 2, stderr: expect.stringContaining(text) });
    const stranger = { name: "cp1", address: "10.99.0.99", roles: ["control-plane"] };
    await refusal(cluster.attempt("apply", { hosts: [cp1, w1] }, "--yes"), "--remove-node w2");
    await refusal(
      cluster.attempt("apply", { kubernetes: undefined, spec: { kubernetes: undefined } }, "--yes"),
      "leaves out spec.kubernetes",
    );
    await refusal(cluster.attempt("apply", { spec: { nodes: [stranger] } }, "--yes"), "shares no host");
    await refusal(
      cluster.attempt("apply", { spec: { kubernetes: { domain: "other.test" } } }),
      "kubernetes.domain cannot change",
    );
    await refusal(cluster.kkctl("reset", "--yes"), "--confirm");
    await refusal(cluster.kkctl("reset", "--confirm", "prod"), "prod");
    expect(await cluster.readiness()).toEqual(ALL_READY);
  });

  it("stops at a worker that is off, and has it back with its agent and routes once it is on", async () => {
    await w2.powerOff();
    const { exitCode, stderr } = await cluster.attempt("apply");
    expect({ exitCode, stderr }).toMatchObject({ exitCode: 1, stderr: expect.stringMatching(/error.*node: +w2/s) });
    const renewed = () => cluster.kubectl(["get", "node", "w2", "-o=jsonpath={.status.nodeInfo.bootID}"]);
    const before = await renewed();
    await w2.powerOn();
    await eventually(async () => expect(await renewed()).not.toBe(before), { timeout: 90_000 });
    await eventually(async () => expect(await cluster.readiness()).toEqual(ALL_READY), { timeout: 90_000 });
    expect(await w2.output("ip route")).toContain(`10.233.65.0/24 via ${w1.address}`);
    await podReachesServiceOnOtherWorker();
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("is refused to an empty home by name, and is regained with --take-over with no workload restarted", async () => {
    const tasks = () =>
      Promise.all(lab.hosts.map((host) => host.output("ctr -n k8s.io tasks list | grep RUNNING | sort")));
    const before = await tasks();
    await cluster.kkctl("coordinator", "stop");
    await rm(`${lab.dir}/kkctl-home`, { recursive: true });
    expect(await cluster.attempt("apply")).toMatchObject({
      exitCode: 1,
      stderr: expect.stringContaining("another coordinator"),
    });
    await cluster.apply({}, "--take-over");
    expect(await tasks()).toEqual(before);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("resets the hosts, and leaves what is not the cluster's", async () => {
    await w1.exec(`iptables ${THEIR_RULE}`);
    await w1.exec(
      "mkdir -p /srv/volume /var/lib/kubelet/volume && echo data >/srv/volume/file && mount --bind /srv/volume /var/lib/kubelet/volume",
    );
    expect(await cluster.kkctl("reset", "--confirm", "lab")).toMatchObject({ exitCode: 0 });
    expect((await w1.output("iptables-save")).match(/^-A .*|^:\w+-.*/gm)).toEqual([THEIR_RULE]);
    expect(await w1.readFile("/srv/volume/file")).toContain("data");
    for (const host of lab.hosts) {
      expect(await host.output("ip -br link; ip route; cat /etc/hosts")).not.toMatch(/cni0|veth|10\.233|kkctl/);
      const places = "/etc/kubernetes /etc/cni /etc/kkctl /var/lib/cni /var/lib/etcd /var/lib/kubelet /usr/local/bin";
      expect((await host.exec(`find ${places} -type f`, { check: false })).stdout).toBe("");
      expect(await host.output("ps -eo comm=")).not.toMatch(/kube|etcd|coredns|shim/);
      expect(await host.exists("/usr/bin/containerd")).toBe(true);
    }
  });

  it("makes a working cluster on the same hosts again, with one apply", async () => {
    await cluster.apply();
    expect(await cluster.readiness()).toEqual(ALL_READY);
    await podReachesServiceOnOtherWorker();
  });
});
