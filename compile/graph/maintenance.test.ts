import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { Cordon, FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { planFromDocument } from "../load.ts";
import { GraphBuilder } from "./builder.ts";
import { addService, patchStep, wavesOf } from "./maintenance.ts";

const NAMES = ["cp1", "cp2", "cp3", "w1", "w2", "w3"];
const REBOOT = { reboot: {}, token: "t" };

function targetsOf(spec = {}, facts = {}) {
  const nodes = NAMES.map((name, index) => ({
    name,
    address: `192.0.2.${index + 1}`,
    roles: [name.startsWith("cp") ? "control-plane" : "worker"],
  }));
  const kubernetes = { version: "v1.34.3", network: { plugin: "bridge" } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes, ...spec } });
  return plan.spec.nodes.map((node) => {
    const own = { joined: true, etcd: node.name.startsWith("cp") ? {} : undefined };
    const all = { membership: { plan: "p", revision: 3 }, kubernetes: own, ...facts[node.name] };
    return { plan, node, facts: create(FactsSchema, all), resolved: { addresses: new Map() } };
  });
}

function tasksOf(targets, service, unfinished = []) {
  const visits = targets.map((target) => ({
    target,
    units: [],
    reboots: Boolean(service.reboot),
    isUnfinished: unfinished.includes(target.node.name),
  }));
  const graph = new GraphBuilder();
  addService(graph, wavesOf(visits, targets[0].plan.spec.rollout), service, targets[0]);
  return graph.tasks;
}

it("reboots an unfinished node first, then a canary, the workers, and the control planes one at a time", () => {
  const tasks = tasksOf(targetsOf({ rollout: { batch: "100%", maxFailures: 5 } }), REBOOT, ["cp2"]);
  const reboots = tasks.filter(({ phase }) => phase === "reboot");
  expect(reboots.map(({ wave, node }) => `${wave} ${node}`)).toEqual([
    "0 cp2",
    "1 w1",
    "2 w2",
    "2 w3",
    "3 cp1",
    "4 cp3",
  ]);
  expect(reboots.filter(({ critical }) => !critical)).toEqual([]);
});

it("checks the quorum again between a control plane's patch and its reboot, and waits for its API server", () => {
  const task = tasksOf(targetsOf(), { ...REBOOT, patch: { reboot: {} } }).find(({ id }) => id === "patch/cp2");
  const kinds = ["quorumCheck", "patch", "quorumCheck", "reboot", "serverReady", "nodeReady", "health", "patchPassed"];
  expect(task.steps.map(({ kind }) => kind.case)).toEqual(kinds);
});

it("lifts no cordon but a run's own", () => {
  const steps = tasksOf(targetsOf(), REBOOT).flatMap((task) => task.steps);
  const lifts = steps.filter(({ kind }) => kind.case === "setCordon").map(({ kind }) => kind.value.from);
  expect(lifts).toEqual(NAMES.map(() => Cordon.BY_RUN));
});

it("drains no node for a patch alone", () => {
  expect(new Set(tasksOf(targetsOf(), { patch: {}, token: "t" }).map(({ phase }) => phase))).toEqual(
    new Set(["patch"]),
  );
});

it("does not settle the debt of a revision, as it does that of a reboot", () => {
  const debts = { w1: { debt: { revision: 4 } }, w2: { debt: { revision: 3, maintenance: "reboot" } } };
  const tasks = tasksOf(targetsOf({}, debts), REBOOT).filter(({ id }) => ["reboot/w1", "reboot/w2"].includes(id));
  expect(tasks.map(({ membership }) => membership?.revision)).toEqual([undefined, 3]);
});

it("keeps a package at the plan's version only on the nodes that have that version", () => {
  const packages = [{ name: "pinned", version: "1", select: { nodes: ["w1"] } }, { name: "loose" }];
  const kept = targetsOf({ packages }).map((target) => patchStep(target, {}).kind.value.keep);
  expect(NAMES.filter((_, index) => kept[index].includes("pinned"))).toEqual(["w1"]);
  expect(kept.flat()).not.toContain("loose");
});
