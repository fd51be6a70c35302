import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { clusterNodeProblems } from "./node-list.ts";

const factsOf = (node, kubernetes = {}) =>
  create(FactsSchema, { membership: { node }, kubernetes: { joined: true, managed: true, ...kubernetes } });
const listing = (...names) => ({ controlPlane: true, api: { nodes: names.map((name) => ({ name })) } });
const DOWN = { controlPlane: true, api: { failure: "no answer" } };

it.each([
  ["the same nodes", [factsOf("a", listing("a", "b")), factsOf("b")], []],
  ["one more", [factsOf("a", DOWN), factsOf("b", listing("a", "b", "c"))], [["c", "kkctl apply PLAN --remove-node c"]]],
  [
    "one less",
    [factsOf("a", listing("a")), factsOf("b", { k3s: true })],
    [["b", "systemctl restart k3s-agent.service"]],
  ],
  ["none that has yet to join", [factsOf("a", listing("a")), factsOf("b", { joined: false, managed: false })], []],
  ["more, in an adopted cluster", [factsOf("a", { ...listing("a", "b", "c"), managed: false })], []],
  ["nothing, as it is down", [factsOf("a", DOWN), factsOf("b")], []],
])("a cluster that lists %s", (_, facts, expected) => {
  const problems = clusterNodeProblems("p", ["a", "b"], facts);
  expect(problems.map(({ nodes, remedy }) => [nodes.join(), remedy.split("`")[1]])).toEqual(expected);
});
