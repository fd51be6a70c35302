import { expect, it } from "vitest";
import { planFromDocument } from "../../load.ts";
import { initConfiguration, joinConfiguration } from "./config.ts";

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
  const target = { plan, node: plan.spec.nodes[0], facts: {}, resolved: { addresses: new Map() } };
  expect(initConfiguration(target).nodeRegistration.ignorePreflightErrors).toEqual(ignored);
});

it.each([
  ["v1.35.0", 1, [], ["SystemVerification"]],
  ["v1.35.0", 1, ["systemverification"], ["systemverification"]],
  ["v1.35.0", 1, ["All"], ["All"]],
  ["v1.35.0", 2, [], undefined],
  ["v1.34.3", 1, [], undefined],
])("gets kubeadm %s past its own check of cgroup v%d, given %j", (version, cgroupVersion, given, ignored) => {
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [{ name: "n1", address: "192.0.2.1", roles: ["control-plane"] }],
      kubernetes: {
        version,
        network: { plugin: "bridge" },
        kubelet: { config: { failCgroupV1: false } },
        kubeadm: { ignorePreflightErrors: given },
      },
    },
  });
  const facts = { host: { cgroupVersion } };
  const target = { plan, node: plan.spec.nodes[0], facts, resolved: { addresses: new Map() } };
  for (const configuration of [initConfiguration(target), joinConfiguration(target)]) {
    expect(configuration.nodeRegistration.ignorePreflightErrors).toEqual(ignored);
  }
});

it.each([
  ["v1.31.9", "4.18.0-553.el8_10.x86_64", undefined],
  ["v1.32.3", "4.18.0-553.el8_10.x86_64", ["SystemVerification"]],
  ["v1.33.4", "4.18.0-553.el8_10.x86_64", ["SystemVerification"]],
  ["v1.34.3", "4.18.0-553.el8_10.x86_64", undefined],
  ["v1.33.4", "4.19.90-89.18.v2401.ky10.x86_64", undefined],
])("has kubeadm %s on the kernel %s pass over %j", (version, kernel, ignored) => {
  const nodes = [{ name: "n1", address: "192.0.2.1", roles: ["control-plane"] }];
  const kubernetes = { version, network: { plugin: "bridge" } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec: { nodes, kubernetes } });
  const target = { plan, node: plan.spec.nodes[0], facts: { host: { kernel } }, resolved: { addresses: new Map() } };
  expect(joinConfiguration(target).nodeRegistration.ignorePreflightErrors).toEqual(ignored);
});
