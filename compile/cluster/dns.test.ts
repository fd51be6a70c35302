import { expect, it } from "vitest";
import { kubernetes } from "../../plan/schema/kubernetes.ts";
import { corefileOf } from "./dns.ts";

it.each([
  ["v1.32.0", "1.9.3", true],
  ["v1.34.3", "v1.8.4", true],
  ["v1.32.0", "v1.9.4", false],
  ["v1.31.9", "1.9.3", false],
  ["v1.34.3", "latest", false],
  ["v1.34.3", undefined, false],
])("with Kubernetes %s and CoreDNS %s, a Corefile of kkctl's is needed: %s", (version, imageTag, isNeeded) => {
  const spec = kubernetes.parse({ version, network: { plugin: "bridge" }, dns: { imageTag } });
  expect(corefileOf(spec) !== undefined).toBe(isNeeded);
});
