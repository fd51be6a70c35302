import { expect, it } from "vitest";
import { parse } from "yaml";
import { planFromDocument } from "../../compile/load.ts";
import { issueKubeconfig, kubeconfigOf } from "./kubeconfigs.ts";

function serversOf(count, kubernetes = {}) {
  const nodes = [1, 2, 3]
    .slice(0, count)
    .map((n) => ({ name: `cp${n}`, address: `192.0.2.${n}`, roles: ["control-plane"] }));
  const spec = { nodes, kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, ...kubernetes } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const credentials = { caPem: "ca", certificatePem: "certificate", keyPem: "key" };
  const { clusters, contexts } = parse(kubeconfigOf(plan, plan.spec.nodes.at(-1), "ada", credentials));
  return contexts.map(
    ({ name, context }) => `${name} ${clusters.find((one) => one.name === context.cluster).cluster.server}`,
  );
}

it("has a context for each control plane only where they share no address", () => {
  expect(serversOf(2)).toEqual([
    "p https://192.0.2.2:6443",
    "p-cp1 https://192.0.2.1:6443",
    "p-cp2 https://192.0.2.2:6443",
  ]);
  expect(serversOf(1)).toEqual(["p https://192.0.2.1:6443"]);
  expect(serversOf(3, { loadBalancer: { type: "kube-vip", address: "192.0.2.9" } })).toEqual([
    "p https://192.0.2.9:6443",
  ]);
});

it.each([
  [{ user: "" }, "is not the name"],
  [{ groups: ["ops "] }, "is not the name"],
  [{ groups: ["system:masters"] }, "system:masters"],
  [{ seconds: 599 }, "ten minutes to a year"],
  [{ seconds: 366 * 86_400 }, "ten minutes to a year"],
])("refuses %j before it asks a node", async (fields, message) => {
  await expect(issueKubeconfig({ user: "ada", groups: [], seconds: 600, ...fields }, {})).rejects.toThrow(message);
});
