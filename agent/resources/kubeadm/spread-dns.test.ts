import { expect, it } from "vitest";
import { podToMove } from "./spread-dns.ts";

const ready = (is) => ({ conditions: [{ type: "Ready", status: is ? "True" : "False" }] });
const CONTROL_PLANE = { key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" };
const pod = (name, nodeName, is = true) => ({
  metadata: { name },
  spec: { nodeName, tolerations: [CONTROL_PLANE, { key: "CriticalAddonsOnly", operator: "Exists" }] },
  status: ready(is),
});
const node = (name, spec = {}, is = true) => ({ metadata: { name }, spec, status: ready(is) });
const TOGETHER = [pod("a", "n1"), pod("b", "n1")];

it.each([
  ["another node is free", TOGETHER, node("n2"), "a"],
  ["the other node is a control plane", TOGETHER, node("n2", { taints: [CONTROL_PLANE] }), "a"],
  ["only one pod answers", [pod("a", "n1"), pod("b", "n1", false)], node("n2"), "b"],
  ["they are apart", [pod("a", "n1"), pod("b", "n2")], node("n2"), undefined],
  ["there is one pod", [pod("a", "n1")], node("n2"), undefined],
  ["none answers", [pod("a", "n1", false), pod("b", "n1", false)], node("n2"), undefined],
  ["the other node is cordoned", TOGETHER, node("n2", { unschedulable: true }), undefined],
  ["the other node is down", TOGETHER, node("n2", {}, false), undefined],
  ["the other node is for others", TOGETHER, node("n2", { taints: [{ key: "gpu", effect: "NoSchedule" }] }), undefined],
])("picks the pod to move when %s", (_, pods, other, moved) => {
  expect(podToMove(pods, [node("n1"), other])?.metadata.name).toBe(moved);
});
