import { messageOf } from "../../shared/errors.ts";
import { type PodSandbox, PodSandboxState } from "../../shared/gen/runtime/v1/cri_pb.ts";
import { type CriOptions, withCri } from "./client.ts";

const TIMEOUT_MS = 120_000;

type PodOptions = CriOptions & { readonly log?: (line: string) => void };

export function stopPods(chosen: (pod: PodSandbox) => boolean, options: PodOptions, remove = false): Promise<void> {
  const call = { signal: options.signal, timeoutMs: TIMEOUT_MS };
  return withCri(options, async ({ runtime }) => {
    const { items } = await runtime.listPodSandbox({}, call);
    await Promise.all(
      items.filter(chosen).map(async ({ id }) => {
        try {
          await runtime.stopPodSandbox({ podSandboxId: id }, call);
          if (remove) await runtime.removePodSandbox({ podSandboxId: id }, call);
        } catch (caught) {
          if (!remove) throw caught;
          // Processes end first. Taking the network down then fails for good if its plugin or API server is gone.
          const pod = (await runtime.listPodSandbox({}, call)).items.find((other) => other.id === id);
          if (pod?.state === PodSandboxState.SANDBOX_READY) throw caught;
          options.log?.(`the pod ${id} has stopped, but is not cleared away: ${messageOf(caught)}`);
        }
      }),
    );
  });
}

/** Workloads go first, while a network plugin's own pod still runs. */
export async function removeAllPods(options: PodOptions): Promise<void> {
  await stopPods(({ metadata }) => metadata?.namespace !== "kube-system", options, true);
  await stopPods(() => true, options, true);
}
