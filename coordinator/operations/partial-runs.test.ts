import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { ApplyOptionsSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { planFromDocument } from "../plan/index.ts";
import { surveyFleet } from "./fleet.ts";
import { controlPlaneRefusals, unroutedJoins } from "./partial-runs.ts";

const planOf = (names, plugin = "bridge") =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: names.map((name, index) => ({
        name,
        address: `192.0.2.${index + 1}`,
        roles: [name.startsWith("cp") ? "control-plane" : "worker"],
      })),
      kubernetes: { version: "v1.34.3", network: { plugin } },
    },
  });

/** Each node is `up`, `down` or `new`. */
function fleetOf(states, limit, plugin) {
  const agent = async (_, { name }) => {
    if (states[name] === "down") throw new Error("no answer");
    const member = { joined: true, managed: true, controlPlane: name.startsWith("cp") };
    const kubernetes = states[name] === "new" ? {} : member;
    return { getFacts: async () => ({ facts: create(FactsSchema, { host: {}, kubernetes }) }) };
  };
  const options = create(ApplyOptionsSchema, { limit });
  return surveyFleet(planOf(Object.keys(states), plugin), options, { agent, signal: new AbortController().signal });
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
