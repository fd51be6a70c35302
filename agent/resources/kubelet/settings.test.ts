import { expect, it } from "vitest";
import { isInEffect } from "./settings.ts";

const judge = (name, value, running) => isInEffect({ path: name.split("."), value }, running, "/etc/kkctl");
const memory = (size) => [{ numaNode: 0, limits: { memory: size } }];

it.each([
  ["imageMinimumGCAge", "1.5h", "1h30m0s"],
  ["cpuCFSQuotaPeriod", "500us", "500µs"],
  ["streamingConnectionIdleTimeout", "0", "4h0m0s"],
  ["logging.flushFrequency", 5e9, "5s"],
  ["reservedMemory", memory("1024Mi"), memory("1Gi")],
  ["registerWithTaints", [{ key: "a", value: "" }], [{ key: "a", timeAdded: null }]],
  ["staticPodPath", "../pods", "/etc/pods"],
  ["protectKernelDefaults", false, undefined],
  ["maxPods", 0, 110],
  ["hairpinMode", null, "promiscuous-bridge"],
])("takes %s: %j to be in effect as %j", (name, value, running) => {
  expect(judge(name, value, running)).toBe(true);
});

it.each([
  ["imageMinimumGCAge", "90s", "1m0s"],
  ["containerLogMaxSize", "10M", "10Mi"],
  ["reservedMemory", memory("1000Mi"), memory("1Gi")],
  ["readOnlyPort", 0, 10255],
  ["failSwapOn", false, true],
  ["rotateCertificates", true, undefined],
  ["clusterDNS", ["10.0.0.10"], ["10.0.0.10", "10.0.0.11"]],
  ["clusterDNS", ["10.0.0.10"], ["10.0.0.11"]],
  ["maxPod", 42, undefined],
])("tells %s: %j from %j", (name, value, running) => {
  expect(judge(name, value, running)).toBe(false);
});
