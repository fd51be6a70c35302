import { ContainerState } from "../../shared/gen/runtime/v1/cri_pb.ts";
import { type CriOptions, withCri } from "./client.ts";

const TIMEOUT_MS = 5000;

export interface RunningContainer {
  readonly id: string;
  readonly pod: string;
  readonly name: string;
}

/** Those of one namespace, the newest first. */
export function runningContainers(namespace: string, options: CriOptions): Promise<RunningContainer[]> {
  const labelSelector = { "io.kubernetes.pod.namespace": namespace };
  const filter = { state: { state: ContainerState.CONTAINER_RUNNING }, labelSelector };
  return withCri(options, async ({ runtime }) => {
    const { containers } = await runtime.listContainers({ filter }, { signal: options.signal, timeoutMs: TIMEOUT_MS });
    return containers
      .sort((a, b) => Number(b.createdAt - a.createdAt))
      .map(({ id, labels }) => ({
        id,
        pod: labels["io.kubernetes.pod.name"] ?? "",
        name: labels["io.kubernetes.container.name"] ?? "",
      }));
  });
}

/** What the runtime started the container's process with. */
export function containerArgv(containerId: string, options: CriOptions): Promise<string[] | undefined> {
  const call = { signal: options.signal, timeoutMs: TIMEOUT_MS };
  return withCri(options, async ({ runtime }) => {
    const { info } = await runtime.containerStatus({ containerId, verbose: true }, call);
    return (JSON.parse(info.info ?? "{}") as { runtimeSpec?: { process?: { args?: string[] } } }).runtimeSpec?.process
      ?.args;
  });
}
