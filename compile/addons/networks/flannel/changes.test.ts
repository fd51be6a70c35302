import { expect, it } from "vitest";
import { planFromDocument } from "../../../load.ts";

function refusalsOf(flannel) {
  const planOf = (values) =>
    planFromDocument({
      metadata: { name: "p" },
      spec: {
        nodes: [{ name: "n1", address: "192.0.2.1", roles: ["control-plane"] }],
        kubernetes: { version: "v1.34.3", network: { plugin: "flannel", values } },
      },
    });
  const plan = planOf({ flannel });
  return plan.network.changeRefusals(plan, planOf({})).map(({ message }) => message);
}

it.each([
  ["backend", "host-gw"],
  ["backendPort", 4789],
  ["vni", 2],
  ["directRouting", true],
])("refuses another %s in the chart of a running cluster, whose pods would take it one by one", (key, value) => {
  expect(refusalsOf({ [key]: value })).toEqual([expect.stringContaining(`network.values.flannel.${key}`)]);
});

it("takes the chart's defaults when they are written out", () => {
  expect(refusalsOf({ backend: "vxlan", backendPort: 8472, vni: 1, directRouting: false })).toEqual([]);
});
