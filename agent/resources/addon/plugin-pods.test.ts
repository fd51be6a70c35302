import { gzipSync } from "node:zlib";
import { expect, onTestFinished, test, vi } from "vitest";
import { KkError } from "../../../shared/errors.ts";
import { awaitSteadyPods, withPodQuoted } from "./plugin-pods.ts";

const SET = { apiVersion: "apps/v1", kind: "DaemonSet", name: "plugin", namespace: "net" };
const MANIFEST = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: plugin}}";
const RELEASE = {
  metadata: { labels: { version: "1", status: "failed" } },
  data: { release: btoa(gzipSync(JSON.stringify({ manifest: MANIFEST })).toString("base64")) },
};
const FAILURE = new KkError({ code: "cluster-not-ready", message: "waited", remedy: "Look." });

/** The message for a DaemonSet whose second pod has these containers, and whose logs are these by container. */
async function messageFor(status, logs, more = {}) {
  const pods = [
    { metadata: { name: "good" }, status: { conditions: [{ type: "Ready", status: "True" }] } },
    { metadata: { name: "bad" }, spec: { nodeName: "w1" }, status },
  ];
  const api = {
    list: async (path) => (path.endsWith("/secrets") ? [RELEASE] : pods),
    async send({ path }) {
      const text = logs[/pods\/bad\/log\?container=(\w+)/.exec(path)?.[1]];
      return { status: text ? 200 : 400, text: text ?? "refused" };
    },
  };
  const cluster = { api, get: async () => ({ spec: { selector: { matchLabels: { app: "plugin" } } } }) };
  const spec = { name: "plugin", namespace: "net", isNetwork: true, manifests: [MANIFEST], ...more };
  return (await withPodQuoted(FAILURE, spec, cluster)).problems[0].message;
}

const MAIN = { initContainerStatuses: [{ name: "init", ready: true }], containerStatuses: [{ name: "main" }] };

test("a plugin's failure quotes the errors in the log of its first unready container", async () => {
  const main = "I0101 starting\npanic: no such device\n\tmain.go:1\nI0101 starting\n";
  expect(await messageFor(MAIN, { main })).toBe("waited\nmain of the pod bad on w1:\npanic: no such device");
});

test("a chart's pods are found through its newest release", async () => {
  expect(await messageFor(MAIN, { main: "no route" }, { chart: {}, manifests: [] })).toContain("on w1:\nno route");
});

test("a container that never started gives the kubelet's reason", async () => {
  const status = { ...MAIN, initContainerStatuses: [{ name: "init", state: { waiting: { message: "no image" } } }] };
  expect(await messageFor(status, {})).toBe("waited\ninit of the pod bad on w1:\nno image");
});

test("the log of any other add-on is not quoted", async () => {
  expect(await messageFor(MAIN, { main: "the password is x" }, { isNetwork: false })).toBe("waited");
});

/** Waits on a DaemonSet of one pod, which is ready or not at each look in turn. Each look takes four seconds. */
function watch(...looks: number[]) {
  let nowMs = 0;
  const clock = vi.spyOn(performance, "now").mockImplementation(() => nowMs);
  onTestFinished(() => clock.mockRestore());
  const get = async () => {
    const numberReady = looks[(nowMs / 4000) % looks.length];
    nowMs += 4000;
    return {
      metadata: {},
      spec: { selector: {} },
      status: { desiredNumberScheduled: 1, updatedNumberScheduled: 1, numberReady },
    };
  };
  const spec = { name: "plugin", namespace: "net", isNetwork: true, timeoutSeconds: 10 };
  return awaitSteadyPods(spec, [SET], { get }, { signal: new AbortController().signal });
}

test("a plugin whose pod is ready only between its crashes fails", async () => {
  await expect(watch(1, 0)).rejects.toThrow("the pods of plugin to stay up");
});

test("a plugin whose pod stays ready passes", async () => {
  await expect(watch(0, 1, 1, 1)).resolves.toBeUndefined();
});
