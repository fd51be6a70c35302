import { expect, test } from "vitest";
import { put } from "../../../test/agent/engine.ts";
import { tempDir } from "../../../test/support/temp-dir.ts";
import { createHost } from "../../host/local-host.ts";
import { crashLoop } from "./static-pods.ts";

const said = (text) => `2030-01-01T00:00:00Z stderr F ${text}\n`;

test.each([
  ["two starts", { 0: said("a"), 1: said("b") }, undefined],
  ["a third start", { 1: said("b"), 2: "" }, "kube-apiserver keeps exiting:\nb"],
  ["a third start whose forerunners' logs are gone", { 2: said("c") }, "kube-apiserver keeps exiting:\nc"],
  ["the same before it has said anything", { 2: "" }, undefined],
  ["a fourth start, if the third was missed", { 3: said("d") }, "kube-apiserver keeps exiting:\nd"],
])("the verdict after %s", async (_, logs, verdict) => {
  const root = tempDir();
  for (const [start, text] of Object.entries(logs)) {
    put(root, `/var/log/pods/kube-system_kube-apiserver-n1_1/kube-apiserver/${start}.log`, text);
  }
  expect(await crashLoop("kube-apiserver", new Set(), createHost(root))).toBe(verdict);
});
