import type { PodSandbox } from "../../shared/gen/runtime/v1/cri_pb.ts";
import { type CriOptions, withCri } from "./client.ts";

const TIMEOUT_MS = 120_000;

export function stopPods(chosen: (pod: PodSandbox) => boolean, options: CriOptions, remove = false): Promise<void> {
  const call = { signal: options.signal, timeoutMs: TIMEOUT_MS };
  return withCri(options, async ({ runtime }) => {
    const { items } = await runtime.listPodSandbox({}, call);
    await Promise.all(
      items.filter(chosen).map(async ({ id }) => {
        await runtime.stopPodSandbox({ podSandboxId: id }, call);
        if (remove) await runtime.removePodSandbox({ podSandboxId: id }, call);
      }),
    );
  });
}

/** Workloads go first, while a network plugin's own pod still runs. */
export async function removeAllPods(options: CriOptions): Promise<void> {
  await stopPods(({ metadata }) => metadata?.namespace !== "kube-system", options, true);
  await stopPods(() => true, options, true);
}
