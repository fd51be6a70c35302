import { messageOf } from "../../../shared/errors.ts";
import { ContainerState, type PodSandbox, PodSandboxState } from "../../../shared/gen/runtime/v1/cri_pb.ts";
import { type CriOptions, withCri } from "./client.ts";

const STOP_TIMEOUT_MS = 120_000;
const QUERY_TIMEOUT_MS = 5000;

type PodOptions = CriOptions & { readonly log?: (line: string) => void };

/** Stops the chosen pods, and with `remove` also removes them. */
export function stopPods(chosen: (pod: PodSandbox) => boolean, options: PodOptions, remove = false): Promise<void> {
  const call = { signal: options.signal, timeoutMs: STOP_TIMEOUT_MS };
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

/** Removes every pod. Workloads go first, while a network plugin's own pod still runs. */
export async function removeAllPods(options: PodOptions): Promise<void> {
  await stopPods(({ metadata }) => metadata?.namespace !== "kube-system", options, true);
  await stopPods(() => true, options, true);
}

/** Whether a running container was started from the image. The runtime would remove such an image without a word. */
export function isImageInUse(image: string, options: CriOptions): Promise<boolean> {
  const call = { signal: options.signal, timeoutMs: QUERY_TIMEOUT_MS };
  const filter = { state: { state: ContainerState.CONTAINER_RUNNING } };
  return withCri(options, async ({ images, runtime }) => {
    const id = (await images.imageStatus({ image: { image } }, call)).image?.id;
    const { containers } = await runtime.listContainers({ filter }, call);
    return id !== undefined && containers.some((container) => container.image?.image === id);
  });
}

/** A container that runs, with the name of its pod. */
export interface RunningContainer {
  readonly id: string;
  readonly pod: string;
  readonly name: string;
  /** In Unix milliseconds. */
  readonly createdMs: number;
}

/** Lists the running containers of one namespace, the newest first. */
export function runningContainers(namespace: string, options: CriOptions): Promise<RunningContainer[]> {
  const labelSelector = { "io.kubernetes.pod.namespace": namespace };
  const filter = { state: { state: ContainerState.CONTAINER_RUNNING }, labelSelector };
  return withCri(options, async ({ runtime }) => {
    const { containers } = await runtime.listContainers(
      { filter },
      { signal: options.signal, timeoutMs: QUERY_TIMEOUT_MS },
    );
    return containers
      .sort((a, b) => Number(b.createdAt - a.createdAt))
      .map(({ id, labels, createdAt }) => ({
        id,
        createdMs: Number(createdAt / 1_000_000n),
        pod: labels["io.kubernetes.pod.name"] ?? "",
        name: labels["io.kubernetes.container.name"] ?? "",
      }));
  });
}

/** Stops a container, by force once its grace has run out. The kubelet then starts another. */
export function stopContainer(containerId: string, graceSeconds: number, options: CriOptions): Promise<void> {
  const call = { signal: options.signal, timeoutMs: STOP_TIMEOUT_MS };
  return withCri(options, async ({ runtime }) => {
    await runtime.stopContainer({ containerId, timeout: BigInt(graceSeconds) }, call);
  });
}

/** Gives the arguments that the runtime started a container's process with. */
export async function containerArgv(containerId: string, options: CriOptions): Promise<string[] | undefined> {
  return (await containerInfo(containerId, options)).runtimeSpec?.process?.args;
}

/** Gives the id of a container's first process. */
export async function containerPid(containerId: string, options: CriOptions): Promise<number | undefined> {
  return (await containerInfo(containerId, options)).pid;
}

interface ContainerInfo {
  readonly pid?: number;
  readonly runtimeSpec?: { process?: { args?: string[] } };
}

function containerInfo(containerId: string, options: CriOptions): Promise<ContainerInfo> {
  const call = { signal: options.signal, timeoutMs: QUERY_TIMEOUT_MS };
  return withCri(options, async ({ runtime }) => {
    const { info } = await runtime.containerStatus({ containerId, verbose: true }, call);
    return JSON.parse(info.info ?? "{}") as ContainerInfo;
  });
}
