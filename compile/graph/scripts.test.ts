import { expect, it } from "vitest";
import { step } from "../core/steps.ts";
import { scriptsOf } from "../host/scripts.ts";
import { planFromDocument } from "../load.ts";
import { freshHost } from "../preview/fresh-host.ts";
import { GraphBuilder } from "./builder.ts";
import { addAmongScripts } from "./scripts.ts";

it("gives each script a wave of its own, in its turn among the add-ons", () => {
  const addons = ["one", "two", "three"];
  const scripts = [
    { name: "last", when: "afterAddons", select: { nodes: ["cp"] } },
    { name: "between", when: "beforeAddons", addon: "three", select: { nodes: ["cp"] } },
    { name: "early", when: "beforeAddons", select: { nodes: ["w"] } },
    { name: "next", when: "beforeAddons" },
  ];
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [
        { name: "cp", address: "192.0.2.1", roles: ["control-plane"] },
        { name: "w", address: "192.0.2.2", roles: ["worker"] },
      ],
      kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
      addons: addons.map((name) => ({ name, chart: { path: name } })),
      scripts: scripts.map((script) => ({ ...script, run: "true" })),
    },
  });
  const due = plan.spec.nodes.flatMap((node) => scriptsOf({ ...freshHost(plan, node, "amd64"), resolved: {} }));
  const graph = new GraphBuilder();
  const steps = addons.map((name) => step(name, { case: "addon", value: { name } }));

  addAmongScripts(graph, due, steps, (batch) => graph.add(plan.spec.nodes[0], "addons", batch));

  expect(graph.tasks.map(({ wave, node, steps }) => `${wave} ${node} ${steps.map(({ id }) => id)}`)).toEqual([
    "0 w script:early,script-done:early",
    "1 cp script:next,script-done:next",
    "1 w script:next,script-done:next",
    "2 cp one,two",
    "3 cp script:between,script-done:between",
    "4 cp three",
    "5 cp script:last,script-done:last",
  ]);
});
