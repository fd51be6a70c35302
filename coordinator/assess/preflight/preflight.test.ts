import { create } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { planFromDocument } from "../../../compile/load.ts";
import { exitStatusOf, KkError } from "../../../shared/errors.ts";
import { FactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { factsRequest } from "../survey.ts";
import { clusterOf } from "./check.ts";
import { preflight } from "./index.ts";
import { routesToProve } from "./required-ports.ts";

const GIB = 1024n ** 3n;

/** Nodes whose names start with `cp` are control planes. Each is a sound host unless its entry says otherwise. */
function fleet(nodes, { kubernetes = {}, network = {}, ...spec } = {}) {
  const entries = Object.entries(nodes).map(([name, entry], index) => ({
    name,
    address: `10.0.${(index + 1) >> 8}.${(index + 1) & 255}`,
    ...entry,
  }));
  const plan = planFromDocument({
    metadata: { name: "test" },
    spec: {
      nodes: entries.map(({ name, address, node }) => ({
        name,
        address,
        roles: kubernetes ? [name.startsWith("cp") ? "control-plane" : "worker"] : [],
        ...node,
      })),
      ...(kubernetes && {
        kubernetes: { version: "v1.34.3", network: { plugin: "bridge", ...network }, ...kubernetes },
      }),
      ...spec,
    },
  });
  const hostAddresses = new Map(
    entries.map(({ name, address, host }) => [name, host?.addresses ?? ["127.0.0.1/8", `${address}/16`]]),
  );
  const resolved = { addresses: new Map(), hostAddresses, podSubnets: new Map(), blobs: new Map() };
  return entries.map(({ name, host, joined, etcdMember, owned }, index) => ({
    plan,
    resolved,
    node: plan.spec.nodes[index],
    facts: create(FactsSchema, {
      owned,
      kubernetes: { joined, etcdMember },
      host: {
        machineId: name,
        arch: "amd64",
        cpus: 2,
        memoryBytes: 4n * GIB,
        clockUnixMs: BigInt(Date.now()),
        packageManager: "apt",
        addresses: hostAddresses.get(name),
        cgroupVersion: 2,
        freeBytes: Object.fromEntries(factsRequest(plan).folders.map((folder) => [folder, 20n * GIB])),
        ...host,
      },
    }),
  }));
}

/** Stands in for the agents. `calls` lists what they were asked. */
function agents({ taken = {}, blocks = () => false, down = [], released = [] } = {}) {
  const calls = [];
  const agent = async (_plan, { name }) => {
    if (down.includes(name)) throw new KkError({ code: "unreachable", message: "down", remedy: "Start it." });
    return {
      holdPorts: async ({ ports = [], udp = [] }) => {
        calls.push({ name, ports });
        return { taken: taken[name] ?? {}, answering: released.includes(name) ? [] : udp.map(({ port }) => port) };
      },
      dialPorts: async ({ targets, udp }) => {
        calls.push({ name, targets });
        const failing = (all) => all.filter((to) => blocks(name, to)).map((to) => ({ ...to, error: "no answer" }));
        return { failed: failing(targets), failedUdp: failing(udp) };
      },
    };
  };
  return { calls, agent, signal: new AbortController().signal, note: () => {} };
}

const brief = (problems) =>
  problems.map(({ code, nodes, warning }) => `${warning ? "warn " : ""}${code} ${nodes}`.trim());
const found = async (targets, context = agents()) => brief(await preflight(targets, context));
const clockOff = (ms) => ({ clockUnixMs: BigInt(Date.now() + ms) });

describe("checks on facts", () => {
  test("sound hosts pass", async () => {
    expect(await found(fleet({ cp1: {}, cp2: {}, w1: {} }))).toEqual([]);
  });

  test("AppArmor without its parser stops only a containerd that it breaks, and not once the plan installs it", async () => {
    const nodes = { cp: { host: { lacksApparmorParser: true } } };
    expect(await found(fleet(nodes))).toEqual(["warn apparmor-parser-missing cp"]);
    const containerd = { version: "1.6.8" };
    expect(await found(fleet(nodes, { containerd }))).toEqual(["apparmor-parser-missing cp"]);
    expect(await found(fleet(nodes, { containerd, packages: ["apparmor"] }))).toEqual([]);
    expect(await found(fleet(nodes, { kubernetes: null }))).toEqual([]);
  });

  test.each([
    ["selinux-enforcing", { selinux: "enforcing" }],
    ["clock-skew", clockOff(-600_000)],
    ["clock-skew", clockOff(600_000)],
    ["memory-low", { memoryBytes: GIB }],
    ["cpus-low", { cpus: 1 }],
    ["disk-low", { freeBytes: { "/var/lib/etcd": 0n } }],
    ["arch-unsupported", { arch: "riscv64" }],
    ["folder-noexec", { noexecFolders: ["/opt/cni/bin", "/opt/kkctl-registry"] }],
    ["address-missing", { addresses: ["192.0.2.1/24"] }],
  ])("%s stops a new node, and warns once it is ignored", async (code, host) => {
    expect(await found(fleet({ cp: { host } }))).toEqual([`${code} cp`]);
    expect(await found(fleet({ cp: { host } }, { preflight: { ignore: [code] } }))).toEqual([`warn ${code} cp`]);
  });

  test("a kernel without IPVS stops only that mode, unless the run may bring the module", async () => {
    const host = { lacksIpvs: true };
    // kkctl loads no module on an adopted node.
    const nodes = { cp: {}, w1: { host }, adopted: { host, joined: true } };
    const kubernetes = { kubeProxy: { config: { mode: "ipvs" } } };
    expect(await found(fleet(nodes))).toEqual([]);
    expect(await found(fleet(nodes, { kubernetes }))).toEqual(["ipvs-missing w1"]);
    const packages = ["linux-modules-extra-6.8.0-31-generic"];
    expect(await found(fleet(nodes, { kubernetes, packages }))).toEqual(["warn ipvs-missing w1"]);
  });

  test("an unknown code cannot be ignored", () => {
    expect(() => fleet({ cp: {} }, { preflight: { ignore: ["clock-scew"] } })).toThrow(/clock-scew/);
  });

  test("all problems come at once, failures first, and equal ones name all their nodes", async () => {
    const host = { selinux: "enforcing", firewall: "ufw" };
    const targets = fleet({ cp: { host: { cpus: 1 } }, w1: { host }, w2: { host } });
    expect(await found(targets)).toEqual(["selinux-enforcing w1,w2", "cpus-low cp", "warn firewall-active w1,w2"]);
  });

  test("one line of the plan lets an enforcing node in, and a running cluster is warned when the line leaves", async () => {
    expect(await found(fleet({ cp: { host: { selinux: "enforcing" } } }, { selinux: "permissive" }))).toEqual([]);
    const cp = { joined: true, owned: ["selinux:permissive"], host: { selinux: "permissive" } };
    expect(await found(fleet({ cp }))).toEqual(["warn selinux-enforcing cp"]);
  });

  test("a worker needs less than a control plane", async () => {
    const host = { cpus: 1, memoryBytes: GIB, freeBytes: { "/var/lib/etcd": 0n } };
    expect(await found(fleet({ cp: {}, w1: { host } }))).toEqual([]);
  });

  test("what kubeadm is told to ignore only warns", async () => {
    const kubernetes = { kubeadm: { ignorePreflightErrors: ["NumCPU"] } };
    expect(await found(fleet({ cp: { host: { cpus: 1 } } }, { kubernetes }))).toEqual(["warn cpus-low cp"]);
  });

  test("a running cluster stays open to change", async () => {
    const host = { memoryBytes: GIB, selinux: "enforcing", firewall: "ufw", ...clockOff(-600_000) };
    expect(await found(fleet({ cp: { joined: true, host } }))).toEqual(["warn clock-skew cp", "warn memory-low cp"]);
  });

  test("a control plane with a wrong clock may not issue certificates for a new node", async () => {
    expect(await found(fleet({ cp: { joined: true, host: clockOff(600_000) }, w1: {} }))).toEqual(["clock-skew cp"]);
  });

  test("a plan that sets a clock is not refused for it, but no node may come to follow a wrong one", async () => {
    const wrong = { host: clockOff(600_000) };
    const from = (...servers) => ({ time: { servers } });
    expect(await found(fleet({ cp: wrong }, from("ntp.test")))).toEqual(["warn clock-skew cp"]);
    expect(await found(fleet({ cp: wrong, w1: {} }, from("w1")))).toEqual(["warn clock-skew cp"]);
    expect(await found(fleet({ cp: {}, w1: { ...wrong, joined: true } }, from("w1")))).toEqual(["clock-skew w1"]);
    const owned = ["time:sync"];
    const following = { cp: { owned, joined: true }, w1: { ...wrong, owned, joined: true } };
    expect(await found(fleet(following, from("w1")))).toEqual(["warn clock-skew w1"]);
  });

  test("an arm64 node needs no arch in the plan, but a wrong one is named", async () => {
    expect(await found(fleet({ cp: { host: { arch: "arm64" } } }))).toEqual([]);
    const [mismatch] = await preflight(fleet({ cp: { host: { arch: "arm64" }, node: { arch: "amd64" } } }), agents());
    expect(mismatch).toMatchObject({ code: "arch-mismatch", source: { field: "spec.nodes[0].arch" } });
  });

  test("cgroup v1 stops Kubernetes 1.35, unless the kubelet is told to accept it", async () => {
    const on = (kubernetes) => found(fleet({ cp: { joined: true, host: { cgroupVersion: 1 } } }, { kubernetes }));
    expect(await on({ version: "v1.34.9" })).toEqual([]);
    expect(await on({ version: "v1.35.0" })).toEqual(["cgroup-v1 cp"]);
    expect(await on({ version: "v1.35.0", kubelet: { config: { failCgroupV1: false } } })).toEqual([]);
  });

  test("clones are named together, and a missing machine id is not a shared one", async () => {
    const withId = (machineId) => found(fleet({ cp: {}, w1: { host: { machineId } }, w2: { host: { machineId } } }));
    expect(await withId("same")).toEqual(["machine-id-duplicate w1,w2"]);
    expect(await withId("")).toEqual([]);
  });

  test("a floating address passes once the internal one is declared", async () => {
    const cp = { address: "203.0.113.9", host: { addresses: ["10.0.0.7/24", "fd00:0::7/64"] } };
    expect(await found(fleet({ cp }))).toEqual(["address-missing cp"]);
    expect(await found(fleet({ cp: { ...cp, node: { internalAddress: "10.0.0.7" } } }))).toEqual([]);
  });

  test("bridge is refused for the node on another subnet, and for addresses with no subnet", async () => {
    const nodes = { cp: { address: "10.1.0.1" }, w1: {}, w2: {} };
    expect(await found(fleet(nodes))).toEqual(["bridge-across-subnets cp"]);
    expect(await found(fleet(nodes, { network: { plugin: "none" } }))).toEqual([]);
    const alone = (address) => ({ address, host: { addresses: [`${address}/32`] } });
    expect(await found(fleet({ cp: alone("10.0.0.1"), w1: alone("10.0.0.2") }))).toEqual(["bridge-across-subnets w1"]);
  });

  test("overlapping ranges are refused on create, and warn on a cluster that exists", async () => {
    const network = { podCIDR: "10.233.0.0/16", serviceCIDR: "10.233.0.0/18" };
    const problems = await preflight(fleet({ cp: {} }, { network }), agents());
    expect([brief(problems), exitStatusOf(problems)]).toEqual([["ranges-overlap"], 2]);
    expect(await found(fleet({ cp: { joined: true }, w1: {} }, { network }))).toEqual(["warn ranges-overlap"]);
  });

  test("a range may not contain a new node", async () => {
    const targets = fleet({ cp: {}, w1: {} }, { network: { podCIDR: "10.0.0.0/16" } });
    expect(await found(targets)).toEqual(["range-covers-node cp,w1"]);
  });

  test("a hosts-only plan is asked only for what it uses", async () => {
    const host = { packageManager: "", arch: "riscv64", selinux: "enforcing", cpus: 1, machineId: "same" };
    const packages = [{ name: "chrony", select: { nodes: ["b"] } }];
    const context = agents();
    const targets = fleet({ a: { host }, b: { host } }, { kubernetes: null, packages });
    expect(await found(targets, context)).toEqual(["no-package-manager b"]);
    expect(context.calls).toEqual([]);
  });
});

describe("port checks", () => {
  test("no agent is called when no node is about to join", async () => {
    const context = agents();
    await preflight(fleet({ cp: { joined: true }, w1: { joined: true } }), context);
    expect(context.calls).toEqual([]);
  });

  test("only a new node holds ports, only its routes are dialled, and it lets go afterwards", async () => {
    const context = agents();
    await preflight(fleet({ cp: { joined: true }, w1: { joined: true }, w2: {} }), context);
    expect(context.calls).toEqual([
      { name: "w2", ports: [10250] },
      { name: "w2", targets: [{ address: "10.0.0.1", port: 6443 }] },
      { name: "cp", targets: [{ address: "10.0.0.3", port: 10250 }] },
      { name: "w2", ports: [] },
    ]);
  });

  test("the number of connections is linear in the workers", () => {
    const workers = Object.fromEntries(Array.from({ length: 500 }, (_, index) => [`w${index}`, {}]));
    const routes = routesToProve(
      clusterOf(fleet({ cp1: {}, cp2: {}, cp3: {}, ...workers }, { network: { podCIDR: "10.128.0.0/14" } })),
    );
    expect(routes).toHaveLength(500 * 3 * 2 + 3 * 2 * 4);
  });

  test("a blocked port is one problem, however many nodes cannot reach it", async () => {
    const context = agents({ blocks: (_, { address, port }) => address === "10.0.0.1" && port === 2380 });
    const problems = await preflight(fleet({ cp1: {}, cp2: {}, cp3: {}, w1: {} }), context);
    expect(problems.map(({ message }) => message)).toEqual(["cp2, cp3 cannot reach port 2380 at 10.0.0.1: no answer"]);
  });

  const onlyTcp = (more) => agents({ blocks: (_, { port }) => port !== 6443 && port !== 10250, ...more });
  const manifest = (plugin, version, values) => ({ network: { plugin, installFrom: "manifest", version, values } });
  const k3s = (serverConfig) => ({
    network: { plugin: "flannel" },
    kubernetes: { distribution: "k3s", version: "v1.34.3+k3s1", k3s: { serverConfig } },
  });

  test.each([
    [4789, { network: { plugin: "calico" } }],
    [8472, { network: { plugin: "cilium", values: { hubble: { enabled: false } } } }],
    [8472, { network: { plugin: "flannel" } }],
    [6081, { network: { plugin: "kube-ovn" } }],
    [4789, manifest("calico", "v3.27.4", { encapsulation: "VXLAN" })],
    [8472, manifest("flannel", "v0.21.3", {})],
    [8472, k3s({})],
  ])("the tunnel's UDP port %i must be open on a new node: %j", async (port, spec) => {
    expect(await preflight(fleet({ cp: { joined: true }, w1: {} }, spec), onlyTcp())).toMatchObject([
      { code: "port-blocked", message: `cp cannot reach UDP port ${port} at 10.0.0.2: no answer` },
    ]);
  });

  test.each([
    { network: { plugin: "bridge" } },
    { network: { plugin: "cilium", values: { routingMode: "native" } } },
    { network: { plugin: "flannel", values: { flannel: { backend: "host-gw" } } } },
    manifest("calico", "v3.27.4", {}),
    manifest("flannel", "v0.21.3", { backend: "wireguard" }),
    k3s({ "flannel-backend": "host-gw" }),
  ])("no UDP port is asked of a plan that may have no tunnel: %j", async (spec) => {
    expect(await found(fleet({ cp: {}, w1: {} }, spec), onlyTcp())).toEqual([]);
  });

  test("an agent that answers no probes is not called blocked", async () => {
    const targets = fleet({ cp: {}, w1: {} }, { network: { plugin: "calico" } });
    expect(await found(targets, onlyTcp({ released: ["w1"] }))).toEqual(["port-blocked cp"]);
  });

  test("a port that is taken is not also called blocked", async () => {
    const context = agents({ taken: { cp: { 6443: "nginx (pid 7)" } }, blocks: (_, { port }) => port === 6443 });
    expect(await found(fleet({ cp: {}, w1: {} }), context)).toEqual(["port-taken cp"]);
  });

  test("what a failed init of kkctl's left running does not stop the next apply", async () => {
    const taken = { cp: { 6443: "kube-apiserver (pid 7)", 10257: "kube-controller (pid 8)" } };
    expect(
      await found(fleet({ cp: { owned: ["file:/etc/systemd/system/kubelet.service"] } }), agents({ taken })),
    ).toEqual([]);
    expect(await found(fleet({ cp: {} }), agents({ taken }))).toEqual(["port-taken cp", "port-taken cp"]);
  });

  test("an agent that stops answering is one problem, and the others are still checked", async () => {
    const context = agents({ down: ["w1"], blocks: (from) => from === "cp" });
    expect(await found(fleet({ cp: {}, w1: {}, w2: {} }), context)).toEqual(["unreachable w1", "port-blocked w2"]);
  });
});

describe("etcd under systemd", () => {
  const systemd = { kubernetes: { etcd: { systemd: true } } };
  const both = { node: { roles: ["control-plane", "etcd"] } };
  const only = { node: { roles: ["etcd"] } };
  const etcdRoutes = (nodes) =>
    routesToProve(clusterOf(fleet(nodes, systemd)))
      .filter(({ port }) => port === 2379 || port === 2380)
      .map(({ from, to, port }) => `${from.name}>${to.name}:${port}`)
      .sort();
  const held = async (nodes) => {
    const context = agents();
    await preflight(fleet(nodes, systemd), context);
    return Object.fromEntries(context.calls.flatMap(({ name, ports }) => (ports?.length ? [[name, ports]] : [])));
  };

  test("is reached by its members on both ports, and by the API servers on one", () => {
    expect(etcdRoutes({ cp1: both, cp2: {}, e1: only, w1: {} })).toEqual([
      ...["cp1>e1:2379", "cp1>e1:2380", "cp2>cp1:2379", "cp2>e1:2379", "e1>cp1:2379", "e1>cp1:2380"],
    ]);
  });

  test("has its ports opened on new members, and not where it runs already", async () => {
    expect(await held({ cp1: { ...both, etcdMember: true }, cp2: both, e1: only })).toEqual({
      cp1: [6443, 10250, 10257, 10259],
      cp2: [6443, 10250, 10257, 10259, 2379, 2380],
      e1: [2379, 2380],
    });
  });

  test("is checked for a node that gains the role, and not for a new worker", async () => {
    const cp1 = { ...both, joined: true, etcdMember: true };
    expect(await held({ cp1, cp2: { ...both, joined: true } })).toEqual({ cp2: [2379, 2380] });
    expect(etcdRoutes({ cp1, e1: { ...only, etcdMember: true }, w1: {} })).toEqual([]);
  });

  test("stops for another etcd, and not for its own that has yet to join", async () => {
    const context = agents({ taken: { e1: { 2379: "etcd (pid 7)" } } });
    const owned = ["file:/etc/systemd/system/kkctl-etcd.service"];
    expect(await found(fleet({ cp1: {}, e1: only }, systemd), context)).toEqual(["port-taken e1"]);
    expect(await found(fleet({ cp1: {}, e1: { ...only, owned } }, systemd), context)).toEqual([]);
  });

  test("is open to the control planes and its members, and not to workers or pods", async () => {
    const nodes = { cp1: both, e1: { ...only, host: { firewall: "ufw" } }, w1: {} };
    const [{ remedy }] = await preflight(fleet(nodes, systemd), agents());
    expect(remedy).toContain("`ufw allow from 10.0.0.1 && ufw allow from 10.0.0.2`");
  });
});

describe("a node's firewall", () => {
  const firewalld = { host: { firewall: "firewalld" } };
  const joined = { ...firewalld, joined: true };
  const commands = async (targets) => (await preflight(targets, agents()))[0].remedy.split("`")[1];
  const sources = async (targets) => [...new Set((await commands(targets)).match(/(?<=--add-source=)\S+/g))];
  const ports = async (targets) => [...new Set((await commands(targets)).match(/(?<=--add-port=)\S+/g))];
  const RANGES = ["10.233.64.0/18", "10.233.0.0/18"];

  test("trusts every node, even one that the run leaves out, and the cluster's ranges", async () => {
    const targets = fleet({ cp: firewalld, w1: {}, w2: {} }).slice(0, 2);
    expect(await sources(targets)).toEqual(["10.0.0.1", "10.0.0.2", "10.0.0.3", ...RANGES]);
  });

  test("trusts both families, and the other addresses that a node may send from", async () => {
    const addresses = ["127.0.0.1/8", "10.0.0.77/24", "10.0.0.1/24", "192.0.2.1/24", "fd00::1/64", "fd00::9/64"];
    const cp = { node: { internalAddressV6: "fd00::1" }, host: { firewall: "firewalld", addresses } };
    const network = { podCIDR: "10.233.64.0/18,fd01::/56", serviceCIDR: "10.233.0.0/18,fd02::/112" };
    expect((await sources(fleet({ cp }, { network }))).sort()).toEqual(
      ["10.0.0.1", "10.0.0.77", "fd00::1", "fd00::9", "fd01::/56", "fd02::/112", ...RANGES].sort(),
    );
  });

  test("trusts kube-vip's address", async () => {
    const kubernetes = { loadBalancer: { type: "kube-vip", address: "10.0.0.100" } };
    expect(await sources(fleet({ cp: firewalld }, { kubernetes }))).toContain("10.0.0.100");
  });

  test("opens to anyone only the plan's own API port and NodePorts", async () => {
    expect(await ports(fleet({ cp: {}, w1: firewalld }))).toEqual(["30000-32767/tcp", "30000-32767/udp"]);
    for (const range of ["20000-20100", "20000+100"]) {
      const kubernetes = { endpoint: "api.test:8443", apiServer: { extraArgs: { "service-node-port-range": range } } };
      const expected = ["8443/tcp", "20000-20100/tcp", "20000-20100/udp"];
      expect(await ports(fleet({ cp: firewalld }, { kubernetes }))).toEqual(expected);
    }
    const k3s = { serverConfig: { "service-node-port-range": "1000-2000" } };
    const kubernetes = { distribution: "k3s", version: "v1.34.3+k3s1", k3s };
    expect(await ports(fleet({ cp: firewalld }, { kubernetes }))).toContain("1000-2000/udp");
  });

  test("is left alone on a running cluster, and named again when a node is added", async () => {
    expect(await found(fleet({ cp: joined, w1: joined }), agents({ blocks: () => true }))).toEqual([]);
    expect(await found(fleet({ cp: joined, w1: joined, w2: {} }))).toEqual([
      "warn firewall-active cp",
      "warn firewall-active w1",
    ]);
  });

  test("stops a new node that it does not trust yet", async () => {
    const context = agents({ blocks: (from, { port }) => from === "w2" && port === 10250 });
    expect((await found(fleet({ cp: joined, w1: joined, w2: {} }), context)).slice(0, 2)).toEqual([
      "port-blocked cp",
      "port-blocked w1",
    ]);
  });

  test("is not blamed where the kubelet is down", async () => {
    const context = agents({ blocks: (_, { address }) => address === "10.0.0.2" });
    const problems = await preflight(fleet({ cp: joined, w1: joined, w2: {} }), context);
    expect(problems.filter(({ warning }) => !warning)).toEqual([]);
  });

  test("may keep the kubelet's port from all workers", async () => {
    const context = agents({ blocks: (from, { port }) => from !== "cp" && port === 10250 });
    for (const workers of [{ w1: joined }, { w1: joined, w2: joined }]) {
      const problems = await preflight(fleet({ cp: joined, ...workers, w3: {} }), context);
      expect(problems.filter(({ warning }) => !warning)).toEqual([]);
    }
  });
});
