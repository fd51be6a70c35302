import { expect, it, vi } from "vitest";
import { PodSandboxState } from "../../../shared/gen/runtime/v1/cri_pb.ts";
import { removeAllPods } from "./pods.ts";

vi.mock("./client.ts", () => ({ withCri: ({ runtime }, use) => use({ runtime }) }));

/** As containerd, which stops a pod's processes before it asks the network plugin. */
function nodeWith(...ids) {
  const pods = new Map(
    ids.map((id) => [id, { id, metadata: { namespace: id }, state: PodSandboxState.SANDBOX_READY }]),
  );
  const runtime = {
    listPodSandbox: async () => ({ items: [...pods.values()] }),
    stopPodSandbox: async ({ podSandboxId: id }) => {
      if (id === "unkillable") throw new Error("failed to stop container");
      pods.get(id).state = PodSandboxState.SANDBOX_NOTREADY;
      if (id === "stale") throw new Error("failed to destroy network for sandbox");
    },
    removePodSandbox: async ({ podSandboxId: id }) => pods.delete(id),
  };
  return { runtime, pods, signal: new AbortController().signal, log: vi.fn() };
}

it("goes on past a stopped pod whose network cannot be taken down, and says so", async () => {
  const node = nodeWith("stale", "web", "kube-system");
  await removeAllPods(node);
  expect([...node.pods.keys()]).toEqual(["stale"]);
  expect(node.log).toHaveBeenCalledWith(expect.stringContaining("failed to destroy network"));
});

it("fails while a pod still runs", async () => {
  await expect(removeAllPods(nodeWith("unkillable"))).rejects.toThrow("failed to stop container");
});
