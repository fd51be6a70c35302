import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { planFromDocument } from "../../compile/load.ts";
import { ApplyOptionsSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { surveyFleet } from "./fleet.ts";
import { controlPlaneRefusals, unroutedJoins } from "./partial-runs.ts";
import { halfRemovedNodes } from "./step-refusals.ts";

const planOf = (names, plugin = "bridge", version = "v1.34.3") =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: names.map((name, index) => ({
        name,
        address: `192.0.2.${index + 1}`,
        roles: [name.startsWith("cp") ? "control-plane" : "worker"],
      })),
      kubernetes: { version, network: { plugin } },
    },
  });

/** Each node is `up`, `down` or `new`. */
function fleetOf(states, limit, plugin, stored) {
  const agent = async (_, { name }) => {
    if (states[name] === "down") throw new Error("no answer");
    const member = { joined: true, managed: true, controlPlane: name.startsWith("cp") };
    const kubernetes = states[name] === "new" ? {} : member;
    return { getFacts: async () => ({ facts: create(FactsSchema, { host: {}, kubernetes }) }) };
  };
  const options = create(ApplyOptionsSchema, { limit });
  return surveyFleet(planOf(Object.keys(states), plugin), options, {
    agent,
    stored,
    signal: new AbortController().signal,
  });
}

const restarting = ({ inScope }) =>
  inScope.map((target) => ({ target, program: { install: [], settle: [] }, changes: [{ restarts: ["etcd"] }] }));

it("does not restart a control plane while one outside --limit is down", async () => {
  const states = { cp1: "up", cp2: "up", cp3: "down", w1: "up" };
  const [controlPlane, worker] = [await fleetOf(states, ["cp1"]), await fleetOf(states, ["w1"])];
  expect(controlPlaneRefusals(controlPlane, restarting(controlPlane), false)).toMatchObject([{ nodes: ["cp3"] }]);
  expect(controlPlaneRefusals(worker, restarting(worker), true)).toEqual([]);
});

it("does not skip a control plane that is down to restart another", async () => {
  const fleet = await fleetOf({ cp1: "up", cp2: "up", cp3: "down" }, []);
  expect(controlPlaneRefusals(fleet, restarting(fleet), true)).toMatchObject([{ nodes: ["cp3"] }]);
});

it("does not join a node whose pods the nodes outside --limit have no route to", async () => {
  const states = { cp1: "up", w1: "new" };
  const [without, withIt] = [planOf(["cp1"]), planOf(["cp1", "w1"])];
  expect(unroutedJoins(await fleetOf(states, ["w1"]), without)).toMatchObject([{ nodes: ["w1"] }]);
  expect(unroutedJoins(await fleetOf(states, ["w1"]), withIt)).toEqual([]);
  expect(unroutedJoins(await fleetOf(states, []), without)).toEqual([]);
  expect(unroutedJoins(await fleetOf(states, ["w1"], "none"), without)).toEqual([]);
});

it("does not leave a worker that is down further behind than Kubernetes allows", async () => {
  const states = { cp1: "up", w1: "down" };
  const problemsIfAt = async (version) => {
    const [plan, reached] = ["v1.34.0", version].map((at) => planOf(Object.keys(states), "bridge", at));
    return (await fleetOf(states, [], "bridge", { plan, reached: new Map([["w1", reached]]) })).problems;
  };
  expect(await problemsIfAt("v1.30.1")).toMatchObject([{ code: "change-refused", nodes: ["w1"] }]);
  expect(await problemsIfAt("v1.31.1")).toEqual([]);
});

/** The removal of cp1 failed, so the stored plan lacks it. The cluster still knows these nodes. */
async function puttingBack(known) {
  const stored = { plan: planOf(["cp1", "cp2", "w1"]) };
  stored.plan = { ...stored.plan, spec: { ...stored.plan.spec, nodes: stored.plan.spec.nodes.slice(1) } };
  const fleet = await fleetOf({ cp1: "up", cp2: "up", w1: "up" }, [], "bridge", stored);
  const agent = async (_, { name }) => ({
    inspect: async ({ steps }) => {
      if (name === "cp1") throw new Error("its API server is down");
      const changes = steps.filter(({ kind }) => known.includes(kind.value.node)).map(({ id }) => ({ step: id }));
      return { changes, problems: [] };
    },
  });
  return halfRemovedNodes(fleet, { addresses: new Map() }, { agent, stored });
}

it("refuses to take back a node that the cluster has forgotten, and says how to finish its removal", async () => {
  const remedy = expect.stringContaining("--remove-node cp1");
  expect(await puttingBack([])).toMatchObject([{ code: "change-refused", nodes: ["cp1"], remedy }]);
  expect(await puttingBack(["cp1"])).toEqual([]);
});
