import { expect, it } from "vitest";
import { planFromDocument } from "../../plan/index.ts";
import { initConfiguration } from "./config.ts";

it.each([
  [{}, undefined],
  [{ pause: { imageTag: "3.9" } }, ["ImagePull", "CreateJob"]],
  [{ pause: { imageTag: "3.9" }, kubeadm: { ignorePreflightErrors: ["all"] } }, ["all"]],
])("keeps kubeadm from insisting on its own pause image only for another tag: %j", (fields, ignored) => {
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [{ name: "n1", address: "192.0.2.1", roles: ["control-plane"] }],
      kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, ...fields },
    },
  });
  const target = { plan, node: plan.spec.nodes[0], resolved: { addresses: new Map() } };
  expect(initConfiguration(target).nodeRegistration.ignorePreflightErrors).toEqual(ignored);
});
