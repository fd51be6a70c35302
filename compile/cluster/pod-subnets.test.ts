import { expect, it } from "vitest";
import { planFromDocument } from "../load.ts";
import { allocatePodSubnets } from "./pod-subnets.ts";

const plan = (names, podCIDR = "10.0.0.0/22") =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: names.map((name, index) => ({ name, address: `192.0.2.${index + 1}`, roles: ["control-plane"] })),
      kubernetes: { version: "1.34.3", network: { plugin: "bridge", podCIDR } },
    },
  });

const allocate = (planned, given) => Object.fromEntries(allocatePodSubnets(planned, new Map(Object.entries(given))));

it("keeps what was given whatever the order, and does not reuse a leaving node's subnet", () => {
  expect(allocate(plan(["new", "b"]), { leaving: ["10.0.0.0/24"], b: ["10.0.1.0/24"] })).toEqual({
    leaving: ["10.0.0.0/24"],
    b: ["10.0.1.0/24"],
    new: ["10.0.2.0/24"],
  });
});

it("voids subnets of a range that the plan no longer has", () => {
  expect(allocate(plan(["a"]), { a: ["10.9.0.0/24"] })).toEqual({ a: ["10.0.0.0/24"] });
});

it("says when the range is used up", () => {
  expect(() => allocate(plan(["a"], "10.0.0.0/24"), { leaving: ["10.0.0.0/24"] })).toThrow("room for only 1 nodes");
});
