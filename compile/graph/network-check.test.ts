import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { Schedule } from "../../coordinator/runs/schedule.ts";
import { AGENT_FEATURES } from "../../shared/agent-features.ts";
import { TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { PlannedTaskSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { planFromDocument } from "../load.ts";
import { GraphBuilder } from "./builder.ts";
import { addNetworkCheck } from "./network-check.ts";

const namesOf = (count) => Array.from({ length: count }, (_, index) => `n${index}`);

/** The check's tasks for a cluster of `count` joined nodes. `facts` gives more of each node's Kubernetes facts. */
function check(
  count,
  { kubernetes = {}, facts = () => ({}), limit = namesOf(count), old = [], budgeted = new Map(), ...input } = {},
) {
  const nodes = namesOf(count).map((name, index) => ({
    name,
    address: `192.0.2.${index + 1}`,
    roles: [index === 0 ? "control-plane" : "worker"],
  }));
  const spec = { nodes, kubernetes: { version: "v1.34.3", network: { plugin: "flannel" }, ...kubernetes } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const targets = plan.spec.nodes.map((node) => ({
    plan,
    node,
    resolved: { addresses: new Map() },
    facts: create(FactsSchema, {
      features: old.includes(node.name) ? [] : [...AGENT_FEATURES],
      membership: { plan: "p" },
      kubernetes: { joined: true, ...facts(node.name) },
    }),
  }));
  const works = targets
    .filter(({ node }) => limit.includes(node.name))
    .map((target) => ({ target, program: { install: [], settle: [] }, changes: [], ledgerCurrent: true }));
  const graph = new GraphBuilder();
  addNetworkCheck(graph, { works, primary: targets[0], changesPlugin: false, ...input }, budgeted);
  return graph.tasks;
}

const inPhase = (tasks, wanted) => tasks.filter(({ phase }) => phase === wanted);
const specsOf = (tasks, phase) => inPhase(tasks, phase).map(({ steps }) => steps[0].kind.value);
const pairsOf = (tasks) =>
  specsOf(tasks, "probe").flatMap(({ own, peers }) => peers.map(({ name }) => `${own.name}>${name}`));
const [{ proven: networkProven }] = specsOf(check(2), "proven");
const proven = () => ({ networkProven });

it("probes every pair of a small cluster both ways, and a bounded number from each node of a large one", () => {
  expect(pairsOf(check(3)).sort()).toEqual(["n0>n1", "n0>n2", "n1>n0", "n1>n2", "n2>n0", "n2>n1"]);
  expect(pairsOf(check(100))).toHaveLength(800);
});

it("has no task once every node has proven this network", () => {
  expect(check(3, { facts: proven })).toEqual([]);
});

it.each([
  ["the plugin's objects", { changesPlugin: true }],
  ["the plugin's values", { kubernetes: { network: { plugin: "flannel", values: { flannel: { mtu: 1400 } } } } }],
  ["kube-proxy's mode", { kubernetes: { kubeProxy: { config: { mode: "nftables" } } } }],
  ["Kubernetes' version", { kubernetes: { version: "v1.34.4" } }],
])("runs again after a change of %s", (_, change) => {
  expect(inPhase(check(3, { facts: proven, ...change }), "probe")).toHaveLength(3);
});

it("probes only to and from a new node, which is proven once the probes of both directions have passed", () => {
  const tasks = check(30, { facts: (name) => (name === "n15" ? { joined: false } : proven()) });
  expect(pairsOf(tasks).filter((pair) => pair.includes("n15"))).toEqual(pairsOf(tasks));
  expect(pairsOf(tasks)).toHaveLength(16);
  expect(inPhase(tasks, "proven")).toMatchObject([{ node: "n15", after: inPhase(tasks, "probe").map(({ id }) => id) }]);
});

it("does not count a node as proven that had no other to probe", () => {
  expect(inPhase(check(3, { limit: ["n1"] }), "proven")).toEqual([]);
  expect(inPhase(check(1), "proven")).toHaveLength(1);
});

it("does not count a node as proven unless all that a full run pairs it with took part", () => {
  const provenBy = (...given) => inPhase(check(...given), "proven").map(({ node }) => node);
  expect(pairsOf(check(4, { limit: ["n1", "n2"] }))).toEqual(["n1>n2", "n2>n1"]);
  expect(provenBy(4, { limit: ["n1", "n2"] })).toEqual([]);
  expect(provenBy(30, { limit: namesOf(18) })).toEqual(["n8", "n9"]);
  expect(provenBy(3, { facts: (name) => (name === "n2" ? { api: { failure: "refused" } } : {}) })).toEqual([]);
  // This one has no record, so it is tried against the others once its agent can be.
  expect(provenBy(3, { old: ["n2"] })).toEqual(["n0", "n1"]);
});

/** The tasks that succeed if the change of n2 fails within the budget. */
function afterFailureOfN2(count) {
  const change = create(PlannedTaskSchema, { id: "change/n2", node: "n2" });
  const schedule = new Schedule([change, ...check(count, { budgeted: new Map([["n2", [change.id]]]) })]);
  for (let ready = schedule.ready(); ready.length > 0; ready = schedule.ready()) {
    for (const { id } of ready) {
      schedule.start(id);
      schedule.end(id, id === change.id ? TaskState.FAILED : TaskState.SUCCEEDED);
    }
  }
  return schedule.started.slice(1);
}

it("goes on without a node that failed within the budget, and still owes the pairs that it was in", () => {
  const done = afterFailureOfN2(3);
  expect(inPhase(done, "probe").map(({ node }) => node)).toEqual(["n0", "n1"]);
  expect(inPhase(done, "check-pods")[0].optionalAfter).toEqual(["ready/n2"]);
  expect(inPhase(done, "probe")[0].optionalAfter).toEqual(["answer/n2"]);
  expect(inPhase(done, "proven")).toEqual([]);
  expect(inPhase(afterFailureOfN2(20), "proven").map(({ node }) => node)).toEqual(["n11", "n12", "n13"]);
});

it("leaves out agents that do not know the check, and a control plane that is down", () => {
  const facts = (name) => (name === "n3" ? { api: { failure: "refused" } } : {});
  expect(pairsOf(check(4, { old: ["n2"], facts }))).toEqual(["n0>n1", "n1>n0"]);
});

it.each([
  [{ plugin: "flannel" }, "UDP port 8472"],
  [{ plugin: "calico" }, "UDP port 4789"],
  [{ plugin: "calico", installFrom: "manifest", version: "v3.31.3" }, "TCP port 179 and IP protocol 4"],
  [
    { plugin: "flannel", values: { flannel: { backendPort: 9000 } } },
    "UDP port 8472, or what network.values puts in its place,",
  ],
  [{ plugin: "bridge" }, "packets with the pods' own addresses"],
])("knows what must pass between nodes for %o", (network, carrier) => {
  expect(specsOf(check(2, { kubernetes: { network } }), "probe")[0].carrier).toBe(carrier);
});
