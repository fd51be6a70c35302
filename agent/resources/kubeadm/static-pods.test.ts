import { expect, onTestFinished, test, vi } from "vitest";
import { put } from "../../../test/agent/engine.ts";
import { folderHost } from "../../../test/support/folder-host.ts";
import { tempDir } from "../../../test/support/temp-dir.ts";
import { createHost } from "../../host/local-host.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { crashLoop, staticPodsReady } from "./static-pods.ts";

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

test("a pod of the earlier kubelet does not count, however Ready it looks", async () => {
  const pod = (hash, status) => ({
    metadata: { name: "etcd-n1", annotations: { "kubernetes.io/config.hash": hash } },
    status: { conditions: [{ type: "Ready", status }] },
  });
  const inTurn = [pod("old", "True"), pod("new", "False"), pod("new", "True")];
  const get = async (path) => (path.endsWith("/proxy/pods") ? { items: [pod("new")] } : inTurn.shift());
  const open = vi.spyOn(KubeApi, "open").mockResolvedValue({ get, send: async () => ({ status: 200 }) });
  onTestFinished(() => open.mockRestore());
  const [host, log] = [folderHost({ "/etc/kubernetes/manifests/etcd.yaml": "" }), vi.fn()];
  await staticPodsReady.run({ node: "n1", address: "192.0.2.1" }, { host, log, signal: new AbortController().signal });
  expect(log.mock.calls.map(([line]) => line.split(": ")[1])).toEqual([
    "it has not started etcd yet",
    "etcd is not Ready",
  ]);
});
