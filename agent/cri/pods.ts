import { type CriOptions, withCri } from "./client.ts";

const TIMEOUT_MS = 120_000;

/** Stops and removes every pod. Those on the pod network go first, while a network plugin's own pod still runs. */
export function removeAllPods(options: CriOptions): Promise<void> {
  const call = { signal: options.signal, timeoutMs: TIMEOUT_MS };
  return withCri(options, async ({ runtime }) => {
    const { items } = await runtime.listPodSandbox({}, call);
    const isSystem = (pod: (typeof items)[number]): boolean => pod.metadata?.namespace === "kube-system";
    for (const pods of [items.filter((pod) => !isSystem(pod)), items.filter(isSystem)]) {
      await Promise.all(
        pods.map(async ({ id }) => {
          await runtime.stopPodSandbox({ podSandboxId: id }, call);
          await runtime.removePodSandbox({ podSandboxId: id }, call);
        }),
      );
    }
  });
}
