import { expect, it } from "vitest";
import { planFromDocument } from "../../load.ts";
import { freshHost } from "../../preview/fresh-host.ts";
import { kubeadm } from "./index.ts";
import { uncheckedKubelet } from "./running-kubelet.ts";

function compiled(kubernetes, { role = "worker", features = ["running-kubelet"] } = {}) {
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: ["control-plane", "worker"].map((name, at) => ({ name, address: `192.0.2.${at + 1}`, roles: [name] })),
      kubernetes: { version: "v1.34.3", network: { plugin: "bridge" }, ...kubernetes },
    },
  });
  const node = plan.spec.nodes.find(({ name }) => name === role);
  const { facts } = freshHost(plan, node, "amd64");
  const resolved = { addresses: new Map(), podSubnets: new Map(), blobs: new Map() };
  const steps = kubeadm.settle({ plan, node, facts: { ...facts, features }, resolved });
  return steps.find(({ kind }) => kind.case === "runningKubelet")?.kind.value;
}

it("sends nothing that an agent of the first release would refuse", () => {
  expect(compiled({}, { features: [] })).toBeUndefined();
  const warnings = (kubernetes) => uncheckedKubelet({ node: { name: "w" }, facts: { features: [], kubernetes } });
  expect(warnings({ managed: true })).toMatchObject([{ code: "effect-in-doubt", warning: true }]);
  expect(warnings({ joined: true })).toEqual([]);
});

it("asks for /configz only where the node may, and the kubelet serves it", () => {
  expect(compiled({}).kubeconfig).toBe("/etc/kubernetes/kubelet.conf");
  expect(compiled({ version: "v1.32.3" }).kubeconfig).toBe("");
  expect(compiled({ version: "v1.32.3" }, { role: "control-plane" }).kubeconfig).toBe("/etc/kubernetes/admin.conf");
  expect(compiled({ kubelet: { config: { enableDebuggingHandlers: false } } }).kubeconfig).toBe("");
});

it("does not hold the kubelet to a field that the plan's own flags override", () => {
  const config = {
    maxPods: 50,
    podsPerCore: 9,
    evictionHard: { "memory.available": "1Gi" },
    featureGates: { A: true, B: true },
  };
  const extraArgs = {
    "max-pods": "9",
    "eviction-hard": "",
    "feature-gates": "A=false",
    "anonymous-auth": "true",
    "authorization-mode": "AlwaysAllow",
  };
  const settings = JSON.parse(compiled({ kubelet: { config, extraArgs } }).settingsJson);
  const { maxPods, evictionHard, authorization, authentication } = settings;
  expect([maxPods, evictionHard, authorization, authentication.anonymous]).toEqual(Array(4).fill(undefined));
  expect([settings.podsPerCore, settings.featureGates]).toEqual([9, { B: true }]);
});
