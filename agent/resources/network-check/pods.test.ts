import { expect, it, onTestFinished, vi } from "vitest";
import { absenceOf } from "../../../shared/task-inputs.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { checkPods } from "./pods.ts";

const RUNNING = { phase: "Running" };
const EVICTED = { phase: "Failed", message: "The node had condition: [DiskPressure]." };

/** Starts the pods, each of which gets the next status, and gives those that are then in the cluster. */
async function start(spec, nextStatus, inputs = {}) {
  let pods = [];
  const api = {
    async delete(path) {
      pods = pods.filter(({ metadata }) => !path.endsWith(`/pods/${metadata.name}`));
    },
    apply: async () => {},
    get: async () => undefined,
    list: async (path) => (path.endsWith("/pods") ? [...pods] : []),
    create: async (_, pod) => pods.push({ ...pod, status: nextStatus() }),
  };
  const open = vi.spyOn(KubeApi, "open").mockResolvedValue(api);
  onTestFinished(() => open.mockRestore());
  await checkPods.run(spec, { inputs, signal: new AbortController().signal, log() {}, output() {} });
  return pods;
}

it("starts no pod on a node that has dropped out of the run", async () => {
  const pods = await start({ nodes: ["cp", "w1", "w2"], timeoutSeconds: 5 }, () => RUNNING, { [absenceOf("w1")]: "" });
  expect(pods.map(({ spec }) => spec.nodeName)).toEqual(["cp", "w2"]);
});

it("replaces a pod that the kubelet has ended, as such a pod never starts again", async () => {
  const statuses = [EVICTED, RUNNING];
  expect(await start({ nodes: ["cp"], timeoutSeconds: 5 }, () => statuses.shift())).toMatchObject([
    { status: RUNNING },
  ]);
});

it("quotes the kubelet when it ends every pod", async () => {
  await expect(start({ nodes: ["cp"], timeoutSeconds: 1 }, () => EVICTED)).rejects.toThrow(
    `the pod on cp does not start: ${EVICTED.message}`,
  );
});
