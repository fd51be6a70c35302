import { messageOf } from "../../../shared/errors.ts";
import { ContainerState, PodSandboxState } from "../../../shared/gen/runtime/v1/cri_pb.ts";
import { dockerContainers, dockerImage, inspectContainer, isDocker, stopDockerContainer } from "../docker.ts";
import { type CriOptions, withCri } from "./client.ts";
import { type PodTraits, type RunningContainer, runningInDocker, stopDockerPods } from "./docker-pods.ts";

export type { RunningContainer };

const STOP_TIMEOUT_MS = 120_000;
const QUERY_TIMEOUT_MS = 5000;

type PodOptions = CriOptions & { readonly log?: (line: string) => void };

/** Stops the chosen pods, and with `remove` also removes them. */
export function stopPods(chosen: (pod: PodTraits) => boolean, options: PodOptions, remove = false): Promise<void> {
  if (isDocker(options)) return stopDockerPods(chosen, options.signal, remove);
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
export async function isImageInUse(image: string, options: CriOptions): Promise<boolean> {
  if (isDocker(options)) {
    const id = (await dockerImage(image, options.signal))?.Id;
    return (await dockerContainers([], options.signal, true)).some(({ ImageID }) => ImageID === id);
  }
  const call = { signal: options.signal, timeoutMs: QUERY_TIMEOUT_MS };
  const filter = { state: { state: ContainerState.CONTAINER_RUNNING } };
  return withCri(options, async ({ images, runtime }) => {
    const id = (await images.imageStatus({ image: { image } }, call)).image?.id;
    const { containers } = await runtime.listContainers({ filter }, call);
    return id !== undefined && containers.some((container) => container.image?.image === id);
  });
}

/** Lists the running containers of one namespace, the newest first. */
export function runningContainers(namespace: string, options: CriOptions): Promise<RunningContainer[]> {
  if (isDocker(options)) return runningInDocker(namespace, options.signal);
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
  if (isDocker(options)) return stopDockerContainer(containerId, graceSeconds, options.signal);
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

async function containerInfo(containerId: string, options: CriOptions): Promise<ContainerInfo> {
  if (isDocker(options)) {
    const found = await inspectContainer(containerId, options.signal);
    return found ? { pid: found.State.Pid, runtimeSpec: { process: { args: [found.Path, ...found.Args] } } } : {};
  }
  const call = { signal: options.signal, timeoutMs: QUERY_TIMEOUT_MS };
  return withCri(options, async ({ runtime }) => {
    const { info } = await runtime.containerStatus({ containerId, verbose: true }, call);
    return JSON.parse(info.info ?? "{}") as ContainerInfo;
  });
}
