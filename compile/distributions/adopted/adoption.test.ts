import { create } from "@bufbuild/protobuf";
import { describe, expect, it } from "vitest";
import { surveyFleet } from "../../../coordinator/assess/fleet.ts";
import { merged } from "../../../shared/containerd/tables.ts";
import { FoundClusterSchema, FoundNodeSchema } from "../../../shared/gen/kkctl/v1/adoption_pb.ts";
import { ApplyOptionsSchema } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { FactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { addonSteps } from "../../addons/steps.ts";
import { applyTasks } from "../../graph/apply.ts";
import { planFromDocument } from "../../load.ts";
import { compileNode, nodeArtifacts, stepsOf } from "../../node.ts";

const VERSION = "v1.34.3";
const ROLES = { c: ["control-plane"], w: ["worker"], e: ["etcd"] };
const addressOf = (name) => `192.0.2.${"cwe".indexOf(name[0]) + 1}${name[1]}`;

const planOf = (names, kubernetes = {}) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: names.map((name) => ({ name, address: addressOf(name), roles: ROLES[name[0]] })),
      kubernetes: merged({ version: VERSION, endpoint: "lb.test:6443", network: { plugin: "calico" } }, kubernetes),
    },
  });

/** Each node is `found` (made by another tool), `own`, `new` or `leaving` (found, and no longer in the plan). */
async function fleetOf(states, { kubernetes, cluster = {}, node = {}, runtime = "containerd://1.7.24" } = {}) {
  const names = Object.keys(states);
  const runs = (name) => states[name] !== "new" && name[0] !== "e";
  const agent = async (_, { name }) => ({
    getFacts: async () => {
      const controlPlane = name[0] === "c";
      const versions = { kubeletVersion: VERSION, apiServerVersion: controlPlane ? VERSION : "" };
      const joined = { joined: true, managed: states[name] === "own", controlPlane, caHash: "ca", ...versions };
      const containerd = { version: "1.7.24", killMode: "process", runcVersion: "1.1.15" };
      return { facts: create(FactsSchema, { host: {}, containerd, kubernetes: runs(name) ? joined : {} }) };
    },
    describeNode: async () => {
      const components = { "kube-apiserver": { flags: { "etcd-servers": "https://192.0.2.31:2379" } } };
      const usual = { name, kubelet: { flags: {} }, kubeletConfigJson: "{}", components, cniTypes: ["calico"] };
      return { node: create(FoundNodeSchema, merged(usual, node)) };
    },
    describeCluster: async () => ({
      cluster: create(FoundClusterSchema, {
        kubeadmJson: JSON.stringify({ networking: { serviceSubnet: "10.233.0.0/18", dnsDomain: "cluster.local" } }),
        kubeletJson: JSON.stringify({ clusterDNS: ["169.254.25.10"], cgroupDriver: "cgroupfs" }),
        kubeProxyJson: "{}",
        server: "https://lb.test:6443",
        nodes: names
          .filter(runs)
          .map((each) => ({ name: each, addresses: [addressOf(each)], runtime, controlPlane: each[0] === "c" })),
        ...cluster,
      }),
    }),
  });
  const staying = names.filter((name) => states[name] !== "leaving");
  const stored = staying.length < names.length ? { plan: planOf(names) } : undefined;
  const context = { agent, stored, signal: new AbortController().signal };
  return surveyFleet(planOf(staying, kubernetes), create(ApplyOptionsSchema), context);
}

const refusalsOf = ({ problems }) => problems.filter(({ warning }) => !warning).map(({ message }) => message);

function targetsOf({ found }) {
  const blobs = new Map(found.flatMap(nodeArtifacts).map(({ key }) => [key, { digest: key }]));
  const resolved = { addresses: new Map(), podSubnets: new Map(), blobs };
  return Object.fromEntries(found.map((surveyed) => [surveyed.node.name, { ...surveyed, resolved }]));
}

const stepsOn = (target) => new Map(stepsOf(compileNode(target)).map(({ id, kind }) => [id, kind.value]));

describe("what is left alone", () => {
  it("gives adopted nodes and etcd's hosts nothing of Kubernetes, and the cluster no network plugin", async () => {
    const fleet = await fleetOf({ c1: "found", w1: "found", e1: "found" });
    expect(refusalsOf(fleet)).toEqual([]);
    const { c1, w1, e1 } = targetsOf(fleet);
    for (const target of [c1, w1, e1]) {
      const ids = [...stepsOn(target).keys()];
      expect(ids.filter((id) => /kubelet|kubeadm|etcd|cni|haproxy|^image|^swap|^sysctl|^module/.test(id))).toEqual([]);
    }
    expect(stepsOn(c1).get("containerd")).toMatchObject({ sandboxImage: "", cniBinDir: "", mustExist: true });
    expect(stepsOn(c1).get("containerd").systemdCgroup).toBeUndefined();
    expect(stepsOn(w1).get("block:/etc/hosts#kkctl").content).not.toContain("lb.test");
    expect(addonSteps(c1, false).network).toEqual([]);
  });

  it("gives a new worker the cluster's kubelet settings, but its own cgroup driver", async () => {
    const { w1 } = targetsOf(await fleetOf({ c1: "found", w1: "new" }));
    const config = Buffer.from(stepsOn(w1).get("file:/etc/kkctl/kubelet.yaml").body.value).toString();
    expect(config).toMatch(/cgroupDriver: systemd\nclusterDNS:\n {2}- "?169\.254\.25\.10/);
  });

  it.each([
    ["DNS", {}, undefined, false],
    ["a virtual address", { serverAddress: "192.0.2.100" }, "192.0.2.100", false],
    ["a balancer on each node", { serverAddress: "127.0.0.1" }, "127.0.0.1", true],
    ["a local proxy that kube-proxy uses", { kubeProxyServer: "https://127.0.0.1:6443" }, "127.0.0.1", true],
  ])("leads a new worker to an endpoint that is served by %s", async (_, cluster, address, hasHaproxy) => {
    const steps = stepsOn(targetsOf(await fleetOf({ c1: "found", c2: "found", w1: "new" }, { cluster })).w1);
    expect(/^(\S+) lb\.test$/m.exec(steps.get("block:/etc/hosts#kkctl").content)?.[1]).toBe(address);
    expect(steps.has("service:kkctl-haproxy.service")).toBe(hasHaproxy);
  });

  it("clears an adopted worker that is removed, between its drain and the deletion of its record", async () => {
    const fleet = await fleetOf({ c1: "found", w1: "leaving" });
    const { c1 } = targetsOf(fleet);
    const primary = { ...c1, resolved: { ...c1.resolved, departing: fleet.leaving.map(({ node }) => node) } };
    const tasks = applyTasks({ revision: 2, works: [], primary, leaving: fleet.leaving, dead: [], purge: false });
    expect(tasks.flatMap(({ node, steps }) => steps.map(({ id }) => `${node} ${id}`))).toEqual([
      "c1 kubernetes:drain",
      "w1 kubelet:disable",
      "w1 kubernetes:reset",
      "c1 kubernetes:forget:w1",
    ]);
  });
});

describe("refusals", () => {
  const flags = { components: { "kube-apiserver": { flags: { "feature-gates": "B=true,A=true" } } } };
  const gates = (list) => ({ apiServer: { extraArgs: { "feature-gates": list } } });

  it.each([
    [{ runtime: "docker://24.0.9" }, "runs its pods on docker 24.0.9"],
    [{ kubernetes: { version: "v1.35.0" } }, "version is v1.35.0 in the plan, and the running cluster has v1.34.3"],
    [{ cluster: { server: "https://other.test" } }, "the running cluster has other.test:6443"],
    [
      { kubernetes: { network: { plugin: "cilium" } } },
      "plugin is cilium in the plan, and the running cluster has calico",
    ],
    [{ kubernetes: { network: { plugin: "bridge" } } }, "cannot have bridge"],
    [{ kubernetes: { certSANs: ["new.test"] } }, "certSANs is new.test in the plan, and the running cluster does not"],
    [{ kubernetes: gates("C=true"), node: flags }, "feature-gates is C=true"],
    [{ node: { kubelet: { flags: { "root-dir": "/data/kubelet" } } } }, "the running cluster has /data/kubelet"],
    [{ node: { name: "elsewhere" } }, "is not a node of the cluster"],
    [{ node: { kubelet: undefined } }, "the kubelet is not running"],
  ])("refuses %j", async (options, message) => {
    expect(refusalsOf(await fleetOf({ c1: "found" }, options)).join("\n")).toContain(message);
  });

  it("accepts feature gates that are among those that run", async () => {
    expect(refusalsOf(await fleetOf({ c1: "found" }, { kubernetes: gates("A=true"), node: flags }))).toEqual([]);
  });

  it.each([
    [{ c1: "found", c2: "new" }, "cannot add a control plane"],
    [{ c1: "found", c2: "leaving" }, "cannot take a running control plane out"],
    [{ c1: "found", e2: "new" }, "is not part of the etcd at 192.0.2.31"],
    [{ c1: "new", w1: "found" }, "a Kubernetes cluster that kkctl did not make"],
    [{ c1: "own", c2: "found" }, "a Kubernetes cluster that kkctl did not make"],
  ])("refuses %j", async (states, message) => {
    expect(refusalsOf(await fleetOf(states)).join("\n")).toContain(message);
  });
});
