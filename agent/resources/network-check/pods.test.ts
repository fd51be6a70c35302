import { expect, it, onTestFinished, vi } from "vitest";
import { absenceOf } from "../../../shared/task-inputs.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { checkPods } from "./pods.ts";

it("starts no pod on a node that has dropped out of the run", async () => {
  const pods = [];
  const api = {
    delete: async () => {},
    apply: async () => {},
    get: async () => undefined,
    list: async () => pods,
    create: async (_, pod) => pods.push({ ...pod, status: { phase: "Running" } }),
  };
  const open = vi.spyOn(KubeApi, "open").mockResolvedValue(api);
  onTestFinished(() => open.mockRestore());
  const context = { inputs: { [absenceOf("w1")]: "" }, signal: new AbortController().signal, log() {}, output() {} };
  await checkPods.run({ nodes: ["cp", "w1", "w2"], timeoutSeconds: 5 }, context);
  expect(pods.map(({ spec }) => spec.nodeName)).toEqual(["cp", "w2"]);
});
