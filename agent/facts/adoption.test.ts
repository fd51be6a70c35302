import { expect, it } from "vitest";
import { parseFlags } from "../system/kubernetes/formats.ts";
import { addressIn } from "./adoption.ts";

it("reads flags in each form that a unit may give them", () => {
  const argv = ["/usr/bin/kubelet", "--v=1", "--config", "/etc/k.yaml", "--rotate", "--node-labels=a=b", "-v=2", ""];
  expect(parseFlags(argv)).toEqual({ v: "2", config: "/etc/k.yaml", rotate: "true", "node-labels": "a=b" });
});

it("takes a name's first address in a hosts file, and none from a comment", () => {
  const text = "# 192.0.2.1 lb.test\n192.0.2.2 not-lb.test # lb.test\n192.0.2.3\tn1  LB.test\r\n192.0.2.4 lb.test\n";
  expect([addressIn(text, "lb.test"), addressIn(text, "other.test")]).toEqual(["192.0.2.3", undefined]);
});
