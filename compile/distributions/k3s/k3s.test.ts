import { create } from "@bufbuild/protobuf";
import { describe, expect, it } from "vitest";
import { parse } from "yaml";
import { refusals } from "../../../coordinator/assess/plan-changes.ts";
import { AGENT_FEATURES } from "../../../shared/agent-features.ts";
import { BlobSchema, ChangeSchema } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { FactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { formatImageRef } from "../../../shared/registry/reference.ts";
import { applyTasks } from "../../graph/apply.ts";
import { planImages } from "../../images/planned.ts";
import { planFromDocument } from "../../load.ts";
import { compileNode, nodeArtifacts } from "../../node.ts";
import { planArtifacts } from "../../preview/fresh-host.ts";
import { renderNode } from "../../preview/render.ts";
import { k3s } from "./index.ts";

const CONFIG = "/etc/rancher/k3s/config.yaml";
const ENTRY = "/etc/rancher/k3s/config.yaml.d/10-kkctl-entry.yaml";
const RELEASE = "github.com/k3s-io/k3s/releases/download/v1.30.4+k3s1";

const planOf = (kubernetes = {}, spec = {}, names = ["s1", "s2", "a1"]) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: names.map((name) => ({
        name,
        address: `192.0.2.${name[0] === "s" ? 1 : 2}${name[1]}`,
        roles: [name[0] === "s" ? "control-plane" : "worker"],
      })),
      kubernetes: { distribution: "k3s", version: "v1.30.4+k3s1", network: { plugin: "flannel" }, ...kubernetes },
      ...spec,
    },
  });

function rendered(plan, name) {
  const node = plan.spec.nodes.find((each) => each.name === name);
  const files = renderNode(plan, node, { addresses: new Map() });
  const text = (path) => Buffer.from(files.get(path).body).toString();
  return { files, text, yaml: (path) => parse(text(path), { version: "1.1" }) };
}

describe("files", () => {
  it("gives a server the cluster's settings, and an agent only its own", () => {
    const plan = planOf({
      certSANs: ["k3s.example.test"],
      apiServer: { extraArgs: { "audit-log-maxage": "7" } },
      kubelet: { extraArgs: { v: "2" }, config: { maxPods: 200 } },
      kubeProxy: { config: { mode: "ipvs", ipvs: { excludeCIDRs: ["10.1.0.0/16", "10.2.0.0/16"] } } },
      k3s: { disable: ["traefik"], serverConfig: { "secrets-encryption": true }, agentConfig: { selinux: true } },
    });
    const common = {
      "token-file": "/etc/rancher/k3s/kkctl/token",
      "resolv-conf": "/etc/resolv.conf",
      "kubelet-arg": ["config=/etc/rancher/k3s/kubelet.yaml", "v=2"],
      "kube-proxy-arg": ["proxy-mode=ipvs", "ipvs-exclude-cidrs=10.1.0.0/16,10.2.0.0/16"],
      selinux: true,
    };
    expect(rendered(plan, "s1").yaml(CONFIG)).toMatchObject({
      ...common,
      "node-name": "s1",
      "agent-token-file": "/etc/rancher/k3s/kkctl/agent-token",
      "tls-san": ["api.p.internal", "k3s.example.test"],
      "write-kubeconfig-mode": "0600",
      "cluster-cidr": "10.233.64.0/18",
      "service-cidr": "10.233.0.0/18",
      "cluster-dns": "10.233.0.10",
      "flannel-backend": "vxlan",
      disable: ["traefik"],
      "kube-apiserver-arg": ["audit-log-maxage=7"],
      "kube-controller-manager-arg": ["node-cidr-mask-size=24"],
      "secrets-encryption": true,
    });
    const agent = rendered(plan, "a1");
    expect(agent.yaml(CONFIG)).toEqual({
      ...common,
      server: "https://api.p.internal:6443",
      "node-name": "a1",
      "node-ip": "192.0.2.21",
    });
    expect(agent.yaml("/etc/rancher/k3s/kubelet.yaml")).toMatchObject({ kind: "KubeletConfiguration", maxPods: 200 });
    expect(agent.text("/etc/systemd/system/k3s-agent.service")).toContain("ExecStart=/usr/local/bin/k3s agent\n");
    expect([...agent.files.keys()].filter((path) => /containerd|haproxy|kubeadm/.test(path))).toEqual([]);
  });

  it("has the first server start etcd, and the others join through it", () => {
    const taint = { "node-taint": ["node-role.kubernetes.io/control-plane:NoSchedule"] };
    expect(rendered(planOf(), "s1").yaml(ENTRY)).toEqual({ "cluster-init": true, ...taint });
    expect(rendered(planOf(), "s2").yaml(ENTRY)).toEqual({ server: "https://192.0.2.11:6443", ...taint });
  });

  it("turns flannel off for another network plugin", () => {
    const config = rendered(planOf({ network: { plugin: "cilium" } }), "s1").yaml(CONFIG);
    expect(config).toMatchObject({ "flannel-backend": "none", "disable-network-policy": true });
  });

  it("makes a plain-HTTP registry its own mirror, even for a release that apply refuses", () => {
    const registries = { "192.0.2.61:1080": { plainHTTP: true, username: "robot$ci", password: 'a"b\\c' } };
    const plan = planOf({ version: "v1.18.4-k3s" }, { registries });
    const { files, yaml } = rendered(plan, "a1");
    expect(yaml("/etc/rancher/k3s/registries.yaml")).toEqual({
      mirrors: { "192.0.2.61:1080": { endpoint: ["http://192.0.2.61:1080"] } },
      configs: { "192.0.2.61:1080": { auth: { username: "robot$ci", password: 'a"b\\c' } } },
    });
    expect(files.get("/etc/rancher/k3s/registries.yaml").mode).toBe(0o600);
    expect(refusals(plan)).toMatchObject([
      { message: expect.stringContaining("CRI v1"), remedy: "Use v1.24.6+k3s1 or later." },
    ]);
  });

  it("keeps the proxy's login out of the unit", () => {
    const { files, text } = rendered(planOf({}, { proxy: { https: "http://me:hush@proxy.example.test:3128" } }), "s1");
    expect(text("/etc/systemd/system/k3s.service.env")).toMatch(
      /HTTPS_PROXY="http:\/\/me:hush@.*NO_PROXY=.*10\.233\.64/s,
    );
    expect(files.get("/etc/systemd/system/k3s.service.env").mode).toBe(0o600);
    expect(text("/etc/systemd/system/k3s.service")).not.toContain("hush");
  });
});

describe("releases", () => {
  it.each(["v1.30.4+k3s1", "v1.30.4-k3s", "v1.30.4-k3s1", "1.30.4"])("downloads %s with its checksums", (version) => {
    expect(planArtifacts(planOf({ version }), "arm64")).toEqual(
      ["k3s-arm64", "k3s-airgap-images-arm64.tar.zst"].map((name) => ({
        key: `${RELEASE}/${name}`,
        checksumKey: `${RELEASE}/sha256sum-arm64.txt`,
      })),
    );
  });

  it.each([
    ["v1.24.6", undefined],
    ["v1.25.0", "Use v1.25.2+k3s1 or later."],
    ["v1.26.0", undefined],
  ])("judges %s by its containerd", (version, remedy) => {
    expect(refusals(planOf({ version }))[0]?.remedy).toBe(remedy);
  });

  it("pulls listed images in place of the archive, from the plan's registry and through k3s's socket", () => {
    const images = ["mirrored-pause:3.6", "mirrored-coredns-coredns:1.10.1", "mirrored-library-traefik:2.10.7"];
    const k3s = { disable: ["traefik"], images: images.map((name) => `docker.io/rancher/${name}`) };
    const spec = { images: { registry: "hub.example.test:8080" } };
    const plan = planOf({ k3s }, spec);
    const names = images.slice(0, 2).map((name) => `hub.example.test:8080/rancher/${name}`);
    expect(planImages(plan).map(({ ref }) => formatImageRef(ref))).toEqual(names);
    expect(planArtifacts(plan, "amd64").map(({ key }) => key)).toEqual([`${RELEASE}/k3s`]);
    expect(rendered(plan, "s1").yaml(CONFIG)).toMatchObject({
      "system-default-registry": "hub.example.test:8080",
      "pause-image": names[0],
    });
    const { steps } = tasksFor({ s1: "new" }, { k3s }, spec).find(({ id }) => id === "create/s1");
    const socket = "/run/k3s/containerd/containerd.sock";
    expect(steps.filter(({ id }) => !id.includes("kkctl-")).map(({ kind }) => kind)).toMatchObject([
      { case: "k3sEnter" },
      { case: "service", value: { timeoutSeconds: 300 } },
      ...names.map((ref) => ({ case: "image", value: { ref, socket } })),
      { case: "health", value: { cri: true, criSocket: socket, units: expect.arrayContaining(["k3s.service"]) } },
    ]);
  });
});

it.each([
  [{ dns: { corefile: ".:53 {}" } }, {}, "k3s cannot express kubernetes.dns.corefile"],
  [{ etcd: { dataDir: "/data" } }, {}, "k3s cannot express kubernetes.etcd.dataDir"],
  [{ kubeadm: { ignorePreflightErrors: ["all"] } }, {}, "k3s cannot express kubernetes.kubeadm"],
  [{ loadBalancer: { type: "haproxy" } }, {}, "k3s cannot express kubernetes.loadBalancer.type"],
  [{ network: { plugin: "flannel", values: { a: 1 } } }, {}, "k3s cannot express kubernetes.network.values"],
  [{ kubeProxy: { config: { winkernel: { sourceVip: "" } } } }, {}, "kubeProxy.config.winkernel.sourceVip"],
  [{ kubelet: { config: { evictionHard: {} } } }, {}, "k3s cannot express kubernetes.kubelet.config.evictionHard"],
  [{}, { containerd: { dataDir: "/data" } }, "k3s cannot express containerd.dataDir"],
  [{}, { images: { registry: "hub.example.test", namespace: "all" } }, "pull hub.example.test/all/mirrored-pause"],
  [{ k3s: { serverConfig: { token: "x" } } }, {}, "kkctl decides token itself"],
  [{ version: "v1.30.4+rke2r1" }, {}, "is not a k3s release"],
  [{ distribution: "kubeadm" }, {}, "v1.30.4+k3s1 is a k3s release"],
])("refuses %j %j by name", (kubernetes, spec, message) => {
  expect(() => planOf(kubernetes, spec)).toThrow(message);
});

/** Each node is `new`, `same`, `old` (a version behind) or `leaving`. */
function tasksFor(states, kubernetes = {}, spec = {}) {
  const names = Object.keys(states);
  const before = planOf(kubernetes, spec, names);
  const staying = names.filter((name) => states[name] !== "leaving");
  const plan = planOf(kubernetes, spec, staying);
  const surveyed = (from) => (node) => {
    const kubeletVersion = states[node.name] === "old" ? "v1.29.8+k3s1" : "v1.30.4+k3s1";
    const found = states[node.name] === "new" ? {} : { joined: true, managed: true, kubeletVersion };
    return { plan: from, node, facts: create(FactsSchema, { membership: { plan: "p" }, kubernetes: found }) };
  };
  const found = plan.spec.nodes.map(surveyed(plan));
  const departing = before.spec.nodes.filter(({ name }) => !staying.includes(name));
  const blobs = new Map(found.flatMap(nodeArtifacts).map(({ key }) => [key, create(BlobSchema, { digest: key })]));
  const works = found.map((each) => {
    const target = { ...each, resolved: { addresses: new Map(), podSubnets: new Map(), departing, blobs } };
    const changes =
      states[each.node.name] === "same" ? [] : [create(ChangeSchema, { step: "file:/usr/local/bin/k3s" })];
    return { target, program: compileNode(target), changes, ledgerCurrent: true };
  });
  const leaving = departing.map(surveyed(before));
  return applyTasks({ revision: 2, works, primary: works[0].target, leaving, dead: [], purge: false });
}

describe("order", () => {
  const actions = (tasks) =>
    tasks.flatMap(({ node, wave, steps }) =>
      steps
        .filter(({ kind }) => /^k3s|^drain/.test(kind.case))
        .map(({ kind }) => `${wave} ${node} ${kind.case}${kind.value.server ? " server" : ""}`),
    );

  it("joins servers one at a time, and hands agents only their own token", () => {
    expect(actions(tasksFor({ s1: "new", s2: "new", s3: "new", a1: "new", a2: "new" }))).toEqual([
      "0 s1 k3sEnter server",
      ...["1 s1 k3sInvite server", "1 s2 k3sEnter server"],
      ...["2 s1 k3sInvite server", "2 s3 k3sEnter server"],
      ...["3 s1 k3sInvite", "3 a1 k3sEnter", "3 a2 k3sEnter"],
    ]);
  });

  it("stages the archive everywhere, then replaces the binary on servers before agents", () => {
    const tasks = tasksFor({ s1: "old", s2: "old", a1: "old" });
    const having = (pattern) => tasks.filter(({ steps }) => steps.some(({ id }) => pattern.test(id)));
    expect(
      having(/airgap/)
        .map(({ id }) => id)
        .slice(0, 3),
    ).toEqual(["stage/s1", "stage/s2", "stage/a1"]);
    const replacing = having(/bin\/k3s$/);
    expect(replacing.map(({ id }) => id)).toEqual(["replace/s1", "replace/s2", "replace/a1"]);
    expect(new Set(replacing.map(({ wave }) => wave)).size).toBe(3);
  });

  it("stops every server, restores on the first, and only then has the others join it", () => {
    const plan = planOf();
    const targets = plan.spec.nodes.map((node) => ({ plan, node, resolved: { addresses: new Map() } }));
    const phases = k3s.restore(create(BlobSchema, { digest: "snapshot" }), "token");
    const steps = phases.map((phase) =>
      targets.flatMap((target) => phase.steps(target).map(({ kind }) => [target.node.name, kind.value])),
    );
    expect(steps).toMatchObject([
      [
        ["s1", { running: false }],
        ["s2", { running: false }],
      ],
      [
        ["s1", { snapshot: { digest: "snapshot" }, config: expect.stringContaining("cluster-init: true") }],
        ["s1", { running: true }],
      ],
      [
        ["s2", { config: expect.stringContaining("server: https://192.0.2.11:6443") }],
        ["s2", { running: true }],
      ],
      [["a1", { argv: ["systemctl", "restart", "k3s-agent.service"] }]],
    ]);
  });

  it("stops no server for a restore beside S3 that the agent cannot finish", () => {
    const plan = planOf({ k3s: { serverConfig: { "etcd-s3": true } } });
    const compile = (features) => {
      const first = { plan, node: plan.spec.nodes[0], facts: { features }, resolved: { addresses: new Map() } };
      return k3s.restore(create(BlobSchema), "token").flatMap((phase) => phase.steps(first));
    };
    expect(() => compile([])).toThrow("agent is too old");
    expect(compile(AGENT_FEATURES).map(({ id }) => id)).toContain("k3s:restore");
  });

  it("keeps a leaving server from rejoining before it is dropped from etcd", () => {
    const order = actions(tasksFor({ s1: "same", s2: "leaving" }));
    expect(order.map((line) => line.slice(2))).toEqual(["s1 drain", "s2 k3sRetire", "s1 k3sForget", "s2 k3sReset"]);
    expect(new Set(order.map((line) => line[0])).size).toBe(4);
  });
});
