import { expect, it, onTestFinished, vi } from "vitest";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { drain } from "./drain.ts";

const READY = { conditions: [{ type: "Ready", status: "True" }] };
const POD = {
  metadata: { name: "web", namespace: "shop", ownerReferences: [{ controller: true, kind: "StatefulSet" }] },
  spec: { nodeName: "w1" },
  status: READY,
};

/** Drains a node whose cordon the controller manager answers with its taint at this look, and gives the eviction's. */
async function lookOfEviction(taintedAt: number, timeoutSeconds: number) {
  let [look, evictedAt] = [0, 0];
  const api = {
    async get() {
      const taints = ++look >= taintedAt ? [{ key: "node.kubernetes.io/unschedulable" }] : [];
      return { metadata: { name: "w1" }, spec: { unschedulable: true, taints }, status: READY };
    },
    list: async () => (evictedAt ? [] : [POD]),
    async send() {
      evictedAt = look;
      return { status: 201 };
    },
  };
  const open = vi.spyOn(KubeApi, "open").mockResolvedValue(api);
  onTestFinished(() => open.mockRestore());
  await drain.run({ nodes: ["w1"], timeoutSeconds }, { signal: new AbortController().signal });
  return evictedAt;
}

it("evicts nothing while no controller manager would take the pod out of its Service", async () => {
  expect(await lookOfEviction(3, 600)).toBe(3);
});

it("does without a controller manager in the end", async () => {
  expect(await lookOfEviction(Number.POSITIVE_INFINITY, 2)).toBeGreaterThan(1);
});
