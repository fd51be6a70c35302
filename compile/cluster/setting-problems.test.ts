import { expect, it } from "vitest";
import { stringify } from "yaml";
import { loadPlan } from "../load.ts";
import { settingProblems } from "./setting-problems.ts";

function problemsOf({ network = {}, ...kubernetes }) {
  const nodes = ["control-plane", "worker", "worker"].map((role, at) => ({
    name: `n${at}`,
    address: `192.0.2.${at + 1}`,
    roles: [role],
  }));
  const spec = { nodes, kubernetes: { version: "v1.34.3", network: { plugin: "flannel", ...network }, ...kubernetes } };
  const text = stringify({ metadata: { name: "p" }, spec });
  return settingProblems(loadPlan(Buffer.from(text), "plan.yaml")).map(({ warning, message, remedy, source }) => ({
    warning,
    text: `${message}. ${remedy}`,
    line: text.split("\n")[source.line - 1].trim(),
  }));
}

const K3S = { distribution: "k3s", version: "v1.34.3+k3s1" };
const NARROW = "10.244.0.0/23";

it.each([
  [{ network: { podCIDR: NARROW } }, true],
  [{ network: { podCIDR: NARROW }, ...K3S }, true],
  [{ network: { podCIDR: NARROW, plugin: "cilium" } }, true],
  [{ network: { podCIDR: NARROW, plugin: "cilium", values: { ipam: { mode: "cluster-pool" } } } }, false],
  [{ network: { podCIDR: NARROW, plugin: "calico" } }, false],
  [{ network: { podCIDR: NARROW, nodeMaskSize: 25 } }, false],
])("three nodes need three subnets only where the plugin takes one for each: %j", (kubernetes, refused) => {
  const refusal = {
    warning: false,
    text: expect.stringContaining("room for only 2 nodes"),
    line: `podCIDR: ${NARROW}`,
  };
  expect(problemsOf(kubernetes)).toEqual(refused ? [refusal] : []);
});

it.each([
  [{ network: { podCIDR: "10.0.0.0/8", nodeMaskSize: 25 } }, false, "Use a range of /9", "podCIDR: 10.0.0.0/8"],
  [
    { kubelet: { config: { imageGCHighThresholdPercent: 70 } } },
    false,
    "down to 80%",
    "imageGCHighThresholdPercent: 70",
  ],
  [{ network: { serviceCIDR: "172.0.0.0/11" } }, false, "Use a range of /12", "serviceCIDR: 172.0.0.0/11"],
  [{ kubelet: { config: { maxPods: 500 } } }, true, "has addresses for 253", "maxPods: 500"],
  [{ network: { nodeMaskSize: 26 } }, true, "may get 110 pods", "nodeMaskSize: 26"],
  [{ kubelet: { config: { maxPodz: 5 } } }, true, 'Did you mean "maxPods"?', "maxPodz: 5"],
  [{ kubelet: { config: { authentication: { webhook: { cacheTtl: "1m" } } } } }, true, '"cacheTTL"?', "cacheTtl: 1m"],
  [{ kubeProxy: { config: { ipvs: { strictArp: true } } } }, true, 'Did you mean "strictARP"?', "strictArp: true"],
  [{ kubeProxy: { config: { constructor: 1 } } }, true, "not a field of kube-proxy", "constructor: 1"],
  [{ etcd: { extraArgs: { "wal-dir": "/mnt/wal" } } }, true, "cannot see /mnt/wal", "wal-dir: /mnt/wal"],
])("finds the fault of %j", (kubernetes, warning, text, line) => {
  expect(problemsOf(kubernetes)).toEqual([{ warning, text: expect.stringContaining(text), line }]);
});

it("takes any key in a field that is a map", () => {
  const config = { featureGates: { Anything: true }, evictionHard: { "memory.available": "1Gi" }, maxPods: 253 };
  expect(problemsOf({ kubelet: { config } })).toEqual([]);
});
