import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { BlobSchema, ChangeSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { allocatePodSubnets } from "../cluster/pod-subnets.ts";
import { planFromDocument } from "../load.ts";
import { compileNode, nodeArtifacts } from "../node.ts";
import { applyTasks } from "./apply.ts";

const planOf = (names, spec) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: names.map((name) => ({
        name,
        address: `192.0.2.${name.startsWith("cp") ? 1 : 2}${name.at(-1)}`,
        roles: name.startsWith("cp") ? ["control-plane", ...(spec?.kubernetes?.etcd ? ["etcd"] : [])] : ["worker"],
      })),
      kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
      ...spec,
    },
  });

/** Each node is `new`, `same`, `changed`, `old` (a version behind), `leaving` or `dead`. */
function tasksFor(states, spec = {}, options = {}) {
  const { changed = ["file:/usr/local/bin/kubelet", "time:sync"], ...others } = options;
  const { restarts = [], features = [], networkProven = "", ...input } = others;
  const named = (...wanted) => Object.keys(states).filter((name) => wanted.includes(states[name]));
  const [before, plan] = [planOf(Object.keys(states), spec), planOf(named("new", "same", "changed", "old"), spec)];
  const surveyed = (from) => (node) => {
    const kubeletVersion = states[node.name] === "old" ? "v1.33.4" : "v1.34.3";
    const kubernetes = states[node.name] === "new" ? {} : { joined: true, managed: true, kubeletVersion };
    const facts = { features, membership: { plan: "p" }, kubernetes: { ...kubernetes, networkProven } };
    return { plan: from, node, facts: create(FactsSchema, facts) };
  };
  const nodesIn = (state) => before.spec.nodes.filter(({ name }) => states[name] === state);
  const found = plan.spec.nodes.map(surveyed(plan));
  const resolved = {
    addresses: new Map(),
    podSubnets: allocatePodSubnets(before, new Map()),
    departing: nodesIn("leaving"),
    blobs: new Map(found.flatMap(nodeArtifacts).map(({ key }) => [key, create(BlobSchema, { digest: key })])),
  };
  const works = found.map((each) => {
    const target = { ...each, resolved };
    const changes =
      states[each.node.name] === "same" ? [] : changed.map((step) => create(ChangeSchema, { step, restarts }));
    return { target, program: compileNode(target), changes, ledgerCurrent: true };
  });
  const primary = (works.find(({ target }) => target.facts.kubernetes.joined) ?? works[0]).target;
  const leaving = nodesIn("leaving").map(surveyed(before));
  const etcdSeed = plan.spec.kubernetes?.etcd.systemd ? primary : undefined;
  return applyTasks({ revision: 2, works, primary, leaving, dead: nodesIn("dead"), purge: false, etcdSeed, ...input });
}

/** One line for each wave, but for the two that end every run. */
function outline(tasks) {
  const waves = [];
  for (const { wave, phase, node } of tasks) waves[wave] = [...(waves[wave] ?? []), `${phase}:${node}`];
  return waves.map((wave) => wave.join(" ")).filter((line) => !/^(verify|cluster):/.test(line));
}

const stepIds = (tasks, id) => tasks.find((task) => task.id === id).steps.map((step) => step.id);

it("prepares new nodes at once, then joins control planes one at a time and workers together", () => {
  const tasks = tasksFor({ cp1: "new", cp2: "new", cp3: "new", w1: "new", w2: "new" });
  expect(outline(tasks)).toEqual([
    "prepare:cp1 create:cp1 prepare:cp2 prepare:cp3 prepare:w1 prepare:w2",
    "invite:cp1 join:cp2",
    "invite:cp1 join:cp3",
    "invite:cp1 join:w1 join:w2",
  ]);
  expect(tasks.at(-1).steps.map(({ kind }) => kind.case)).toEqual(["nodeReady", "dnsCheck"]);
  expect(tasks.filter(({ revertible, critical }) => revertible || !critical)).toEqual([]);
});

it("gives a change all the node's files, as writing one can set off something that alters another", () => {
  const files = ["/a", "/b"].map((path) => ({ path, content: "" }));
  const tasks = tasksFor({ cp1: "same", w1: "changed" }, { files }, { changed: ["file:/a"] });
  expect(stepIds(tasks, "change/w1")).toEqual(expect.arrayContaining(["file:/a", "file:/b"]));
});

it("changes a canary, then batches, then each control plane alone, and spends no wave on the rest", () => {
  const states = { cp1: "changed", cp2: "changed", w1: "same", w2: "changed", w3: "changed", w4: "changed" };
  const tasks = tasksFor(states, { rollout: { batch: 2 } });
  expect(outline(tasks)).toEqual(["change:w2", "change:w3 change:w4", "change:cp1", "change:cp2"]);
  expect(tasks.filter(({ critical }) => !critical).map(({ node }) => node)).toEqual(["w3", "w4"]);
  expect(tasks[0].blobs.map(({ digest }) => digest)).toEqual([expect.stringMatching(/kubelet$/)]);
});

it("runs hooks around a node's change, and proves its health last", () => {
  const hooks = {
    before: [{ name: "a", run: "true" }],
    after: [
      { name: "b", run: "true" },
      { name: "c", run: "true", select: { nodes: ["cp1"] } },
    ],
  };
  const ids = stepIds(tasksFor({ cp1: "same", w1: "changed" }, { hooks }), "change/w1");
  expect([ids[0], ...ids.slice(-3)]).toEqual(["hook:before:a", "hook:after:b", "health", "kubernetes:ready"]);
});

it("stages an upgrade everywhere, then takes control planes singly and workers in drained waves", () => {
  const tasks = tasksFor({ cp1: "old", cp2: "old", w1: "old", w2: "old", w3: "old" }, { rollout: { batch: 2 } });
  expect(outline(tasks)).toEqual([
    "stage:cp1 stage:cp2 stage:w1 stage:w2 stage:w3",
    "backup:cp1",
    "upgrade:cp1",
    "upgrade:cp2",
    "drain:cp1 replace:cp1 uncordon:cp1",
    "drain:cp1 replace:cp2 uncordon:cp1",
    "drain:cp1 replace:w1 uncordon:cp1",
    "drain:cp1 replace:w2 replace:w3 uncordon:cp1",
  ]);
  expect(tasks.filter(({ revertible, critical }) => revertible || !critical)).toEqual([]);
});

it("forgets a dead node first, and keeps the routes to a leaving one until it is drained", () => {
  const tasks = tasksFor({ cp1: "same", cp2: "dead", w1: "leaving", w2: "new" });
  expect(outline(tasks)).toEqual([
    "forget:cp1",
    "prepare:w2",
    "invite:cp1 join:w2",
    "drain:cp1",
    "reroute:cp1 reroute:w2",
    "forget:cp1",
    "clean:w1",
  ]);
  const routes = (id) =>
    tasks.find((task) => task.id === id).steps.find((step) => step.id === "routes").kind.value.routes;
  expect(routes("prepare/w2").map(({ via }) => via)).toEqual(["192.0.2.11", "192.0.2.21"]);
  expect(routes("reroute/w2").map(({ via }) => via)).toEqual(["192.0.2.11"]);
});

it("points workers at the control plane that stays, as those that leave may be half removed", () => {
  const tasks = tasksFor({ cp1: "same", cp2: "leaving", cp3: "leaving", w1: "changed" });
  const hosts = tasks.find(({ id }) => id === "change/w1").steps.find(({ id }) => id === "block:/etc/hosts#kkctl");
  expect(hosts.kind.value.content).toContain("192.0.2.11 api.p.internal");
});

it("reverts nothing in a run that upgrades some node", () => {
  const tasks = tasksFor({ cp1: "old", w1: "changed" });
  expect(tasks.map(({ id }) => id)).toContain("change/w1");
  expect(tasks.filter(({ revertible }) => revertible)).toEqual([]);
});

it("leaves the cluster's settings and add-ons alone in a run that is for nodes only", () => {
  const addons = { network: [], others: [{ id: "addon:db", kind: {} }], changes: [{ step: "addon:db" }] };
  const ids = (nodesOnly) =>
    tasksFor({ cp1: "changed" }, {}, { addons, nodesOnly }).flatMap(({ steps }) => steps.map(({ id }) => id));
  const [whole, part] = [ids(false), ids(true)];
  expect(whole.filter((id) => !part.includes(id))).toEqual(["kubeadm:cluster", "addon:db"]);
});

it("asks after the other members before a change restarts etcd, and only then", () => {
  const states = { cp1: "changed", cp2: "same", cp3: "same" };
  expect(stepIds(tasksFor(states, {}, { restarts: ["etcd"] }), "change/cp1")[0]).toBe("etcd:quorum");
  expect(stepIds(tasksFor(states, {}, { restarts: ["kube-scheduler"] }), "change/cp1")).not.toContain("etcd:quorum");
});

it("runs a new etcd member's hooks before it writes any data, and only once", () => {
  const nodes = [
    { name: "cp1", address: "192.0.2.11", roles: ["control-plane", "etcd"] },
    { name: "cp2", address: "192.0.2.12", roles: ["control-plane"] },
    { name: "e1", address: "192.0.2.21", roles: ["etcd"] },
  ];
  const kubernetes = { version: "v1.34.3", network: { plugin: "bridge" }, etcd: { systemd: true } };
  const hooks = { before: [{ name: "mount", run: "true" }] };
  const tasks = tasksFor({ cp1: "new", cp2: "new", e1: "new" }, { nodes, kubernetes, hooks });
  const hooked = tasks.filter(({ steps }) => steps.some(({ id }) => id === "hook:before:mount"));
  expect(hooked.map(({ id }) => id)).toEqual(["etcd/cp1", "etcd/e1", "prepare/cp2"]);
  expect(stepIds(tasks, "etcd/cp1")[0]).toBe("hook:before:mount");
});

it("notes that a node owes a network check before the change that calls for one, in case the run stops between", () => {
  const features = ["network-check"];
  const recordsIn = (tasks) => tasks.flatMap(({ steps }) => steps).filter(({ kind }) => kind.case === "networkRecord");
  const networkProven = recordsIn(tasksFor({ cp1: "same", w1: "same" }, {}, { features })).at(-1).kind.value.proven;
  const [first] = tasksFor({ cp1: "same", w1: "old" }, {}, { features, networkProven });
  expect(first).toMatchObject({ node: "w1", steps: [{ kind: { case: "networkRecord", value: { proven: "" } } }] });
  expect(recordsIn(tasksFor({ cp1: "same", w1: "changed" }, {}, { features, networkProven }))).toEqual([]);
});

it("sets the clocks of the time servers, in their order, and of etcd's members before anything else", () => {
  const kubernetes = { version: "v1.34.3", network: { plugin: "bridge" }, etcd: { systemd: true } };
  const tasks = tasksFor({ cp1: "new", w1: "new", w2: "new" }, { kubernetes, time: { servers: ["w2", "192.0.2.21"] } });
  expect(outline(tasks).slice(0, 4)).toEqual(["time:w2", "time:w1", "time:cp1", "etcd:cp1"]);
  const servers = tasks.slice(0, 3).map(({ steps }) => steps.at(-1).kind.value.nodeServers);
  expect(servers).toEqual([[], ["192.0.2.22"], ["192.0.2.22", "192.0.2.21"]]);
});
