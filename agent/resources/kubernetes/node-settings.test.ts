import { expect, it } from "vitest";
import { nodePatch } from "./node-settings.ts";

const wanted = (fields) => ({ name: "n", labels: {}, taints: [], podSubnets: [], ...fields });
const owned = (labels, taints) => ({ "kkctl.io/owned": JSON.stringify({ labels, taints }) });
const ours = { key: "ours", effect: "NoSchedule" };
const theirs = { key: "theirs", effect: "NoSchedule" };

it("takes away only what came from the plan", () => {
  const metadata = { labels: { ours: "1", theirs: "1" }, annotations: owned(["ours"], ["ours:NoSchedule"]) };
  const { body, lines } = nodePatch(wanted(), { metadata, spec: { taints: [ours, theirs], unschedulable: true } });
  expect(lines).toEqual(["-label ours=1", "-taint ours=:NoSchedule"]);
  expect([body.metadata.labels, body.spec]).toEqual([{ ours: null }, { taints: [theirs] }]);
});

it("has nothing to do for a node that is as planned", () => {
  const metadata = { labels: { a: "" }, annotations: owned(["a"], ["ours:NoSchedule"]) };
  const planned = wanted({ labels: { a: "" }, taints: [{ ...ours, value: "" }] });
  expect(nodePatch(planned, { metadata, spec: { taints: [ours, theirs] } })).toBeUndefined();
});

it("lifts its own cordon", () => {
  const metadata = { annotations: { ...owned([], []), "kkctl.io/drained": "true" } };
  expect(nodePatch(wanted(), { metadata, spec: { unschedulable: true } }).body.spec.unschedulable).toBeNull();
});
