import { expect, test } from "vitest";
import { mayAskCache } from "./dns-cache.ts";

const at = (hour: number) => `2025-01-01T0${hour}:00:00Z`;

// The cache came at two o'clock, and left the plan at four.
test.each([
  ["a pod from between", { dnsPolicy: "ClusterFirst" }, 3, 3, true],
  ["an older pod", { dnsPolicy: "ClusterFirst" }, 1, 1, false],
  ["an older pod whose node has rebooted", { dnsPolicy: "ClusterFirst" }, 1, 3, true],
  ["a newer pod", { dnsPolicy: "ClusterFirst" }, 5, 5, false],
  ["a pod with the node's servers", { dnsPolicy: "Default" }, 3, 3, false],
  ["a pod in the node's network", { dnsPolicy: "ClusterFirst", hostNetwork: true }, 3, 3, false],
  ["such a pod that wants cluster DNS", { dnsPolicy: "ClusterFirstWithHostNet", hostNetwork: true }, 3, 3, true],
])("whether %s may ask the cache", (_, spec, started, running, expected) => {
  const status = { startTime: at(started), containerStatuses: [{ state: { running: { startedAt: at(running) } } }] };
  expect(mayAskCache({ metadata: { name: "a" }, spec, status }, at(2), at(4))).toBe(expected);
});
