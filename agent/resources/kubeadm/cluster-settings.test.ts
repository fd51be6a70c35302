import { create } from "@bufbuild/protobuf";
import { expect, onTestFinished, test, vi } from "vitest";
import { ClusterSettingsSchema } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { clusterSettings, recordInitialSettings } from "./cluster-settings.ts";

const config = ["Cluster", "Kubelet", "KubeProxy"].map((kind) => `kind: ${kind}Configuration\n`).join("---\n");

test("a Corefile that failed is still a change, whether the plan keeps it or goes back to kubeadm's", async () => {
  const objects = new Map();
  const api = {
    get: async (path) => objects.get(path) ?? { data: {} },
    patch: async (path, { data }) => objects.set(path, { data: { ...objects.get(path)?.data, ...data } }),
    apply: async () => undefined,
    list: () => Promise.reject(new Error("CoreDNS is not seen to start")),
  };
  const open = vi.spyOn(KubeApi, "open").mockResolvedValue(api as never);
  onTestFinished(() => open.mockRestore());
  const context = { signal: new AbortController().signal } as never;
  const [plain, broken] = ["", "no such plugin"].map((corefile) => create(ClusterSettingsSchema, { config, corefile }));

  await recordInitialSettings(plain, context);
  expect(await clusterSettings.guard(plain, context)).toBeUndefined();
  await expect(clusterSettings.run(broken, context)).rejects.toThrow("not seen to start");
  for (const spec of [broken, plain]) {
    expect(await clusterSettings.guard(spec, context)).toMatchObject({ restarts: ["coredns"] });
  }
});
