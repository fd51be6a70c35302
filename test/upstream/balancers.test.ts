import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { addInternalInterface } from "../support/host-network.ts";
import { createLab, eventually, kubernetesBinaries, LabCluster, VERSIONS } from "../support/index.ts";
import { describeUpstream, privateRegistry, upstreamDownloads } from "./folder.ts";

const WAIT = { timeout: 180_000, interval: 1000 };
const KUBE_VIP = "ghcr.io/kube-vip/kube-vip:v1.0.1";
const CONTROL_PLANES = ["cp1", "cp2", "cp3"];
const AS_CONTROL_PLANE = { roles: ["control-plane"] };

/** kubectl at the operator's address, with the kubeconfig that kkctl gives. */
async function operatorKubectl(cluster) {
  const { lab } = cluster;
  const path = join(await lab.tempDir(), "admin.conf");
  expect(await cluster.kkctl("kubeconfig", "--out", path)).toMatchObject({ exitCode: 0 });
  const program = join(await kubernetesBinaries(VERSIONS.kubernetes), "kubectl");
  return (...args) => lab.exec([program, `--kubeconfig=${path}`, "--request-timeout=5s", ...args]);
}

/** The running hosts that have an address, each with the interface that has it. */
async function holders(hosts, address) {
  const found = hosts.map(async (host) => [
    host,
    (await host.output(`ip -brief address show to ${address}`)).split(/[@ ]/)[0],
  ]);
  return (await Promise.all(found)).filter(([, device]) => device !== "");
}

// The tests of a suite share one cluster and run in order.
describeUpstream("kube-vip on three control planes with two interfaces", { images: [KUBE_VIP] }, () => {
  const address = "10.98.0.100";
  let lab, cluster, hosts, worker;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await privateRegistry(lab, [KUBE_VIP]);
    const all = await Promise.all([...CONTROL_PLANES, "worker"].map((name) => lab.up(name, { variant: "containerd" })));
    [hosts, worker] = [all.slice(0, -1), all.at(-1)];
    const nodes = {};
    for (const host of all) {
      const internalAddress = await addInternalInterface(lab, host);
      nodes[host.name] = { internalAddress, ...(host !== worker && AS_CONTROL_PLANE) };
    }
    const spec = {
      downloads: { folder: await upstreamDownloads(lab) },
      images: { registry: registry.host },
      kubernetes: { loadBalancer: { type: "kube-vip", address } },
    };
    cluster = new LabCluster(lab, { hosts: all, kubernetes: true, registry, nodes, spec });
  });

  afterAll(() => lab?.destroy());

  it("raises the address once, on the interface of its subnet", async () => {
    await cluster.apply();
    expect((await holders(hosts, address)).map(([, device]) => device)).toEqual(["eth1"]);
    expect(await cluster.attempt("diff")).toMatchObject({ exitCode: 0 });
  });

  it("moves the address when its holder is powered off, and the kubeconfig keeps working", async () => {
    const kubectl = await operatorKubectl(cluster);
    expect((await kubectl("config", "view")).stdout).toContain(`https://${address}:6443`);
    const [[holder]] = await holders(hosts, address);
    await holder.powerOff();
    const others = hosts.filter((host) => host !== holder);
    await eventually(async () => expect(await holders(others, address)).toHaveLength(1), WAIT);
    await eventually(() => kubectl("label", "node", "worker", "moved=yes", "--overwrite"), WAIT);
    await eventually(async () => {
      expect(await cluster.readiness(others[0])).toMatchObject({ [holder.name]: "Unknown", worker: "True" });
    }, WAIT);
  });

  it("takes the address away at a reset", async () => {
    const running = hosts.filter((host) => host.initPid());
    const reset = await cluster.kkctl("reset", "--confirm", "lab", "--skip-unreachable");
    expect(reset).toMatchObject({ exitCode: 0 });
    expect(await holders(running, address)).toEqual([]);
  });
});

describeUpstream("an external balancer of HAProxy and keepalived", {}, () => {
  const address = "10.99.0.100";
  let lab, cluster, hosts, balancers;

  const haproxyConfig = () => `listen kubernetes
  bind :8443
  mode tcp
  timeout connect 2s
  timeout client 1h
  timeout server 1h
  option httpchk GET /readyz
  default-server check check-ssl verify none inter 1s rise 1
${hosts.map((host) => `  server ${host.name} ${host.address}:6443\n`).join("")}`;

  const KEEPALIVED_CONFIG = `vrrp_instance kubernetes {
  interface eth0
  virtual_router_id 51
  virtual_ipaddress {
    ${address}/24
  }
}
`;

  beforeAll(async () => {
    lab = await createLab({ cluster: true });
    const registry = await privateRegistry(lab);
    hosts = await Promise.all(CONTROL_PLANES.map((name) => lab.up(name, { variant: "containerd" })));
    balancers = await Promise.all(["lb1", "lb2"].map((name) => lab.up(name, { packages: ["haproxy", "keepalived"] })));
    for (const host of balancers) {
      await host.writeFile("/etc/haproxy/haproxy.cfg", haproxyConfig());
      await host.writeFile("/etc/keepalived/keepalived.conf", KEEPALIVED_CONFIG);
      await host.exec("systemctl restart haproxy keepalived");
    }
    const nodes = Object.fromEntries(CONTROL_PLANES.map((name) => [name, { roles: ["control-plane", "worker"] }]));
    const kubernetes = { endpoint: "api.example.test:8443", loadBalancer: { type: "external", address } };
    cluster = new LabCluster(lab, { hosts, kubernetes: true, registry, nodes, spec: { kubernetes } });
  });

  afterAll(() => lab?.destroy());

  it("builds three control planes behind it", async () => {
    await cluster.apply();
    expect(await cluster.readiness()).toEqual({ cp1: "True", cp2: "True", cp3: "True" });
  });

  it("keeps the kubeconfig and kkctl working without the active balancer and the first control plane", async () => {
    const kubectl = await operatorKubectl(cluster);
    const [[active]] = await holders(balancers, address);
    await Promise.all([active.powerOff(), hosts[0].powerOff()]);
    await eventually(() => kubectl("label", "node", "cp2", "moved=yes", "--overwrite"), WAIT);
    await hosts[0].powerOn();
    await eventually(async () => expect(await cluster.kkctl("status")).toMatchObject({ exitCode: 0 }), WAIT);
    await cluster.apply();
  });
});
