import { askDocker, dockerContainers, inspectContainer, KIND_LABEL, stopDockerContainer } from "../docker.ts";

// Pods in Docker are reached through Docker's own API: the kubelet's shim serves CRI only while the kubelet runs.

const NAMESPACE_LABEL = "io.kubernetes.pod.namespace";
const GRACE_SECONDS = 10;

/** What a pod is chosen by. */
export interface PodTraits {
  readonly metadata?: { readonly namespace: string };
  readonly labels: Readonly<Record<string, string>>;
}

/** A container that runs, with the name of its pod. */
export interface RunningContainer {
  readonly id: string;
  readonly pod: string;
  readonly name: string;
  /** In Unix milliseconds. */
  readonly createdMs: number;
}

export async function stopDockerPods(
  chosen: (pod: PodTraits) => boolean,
  signal: AbortSignal,
  remove: boolean,
): Promise<void> {
  const end = async (id: string): Promise<void> => {
    await stopDockerContainer(id, GRACE_SECONDS, signal);
    if (remove)
      await askDocker(`/containers/${id}?v=true&force=true`, signal, { method: "DELETE", timeoutMs: 120_000 });
  };
  const sandboxes = await dockerContainers([`${KIND_LABEL}=podsandbox`], signal, remove);
  await Promise.all(
    sandboxes
      .filter(({ Labels: labels }) => chosen({ labels, metadata: { namespace: labels[NAMESPACE_LABEL] ?? "" } }))
      .map(async ({ Id }) => {
        const members = await dockerContainers([`io.kubernetes.sandbox.id=${Id}`], signal, remove);
        await Promise.all(members.map((member) => end(member.Id)));
        await end(Id);
      }),
  );
}

export async function runningInDocker(namespace: string, signal: AbortSignal): Promise<RunningContainer[]> {
  const listed = await dockerContainers([`${KIND_LABEL}=container`, `${NAMESPACE_LABEL}=${namespace}`], signal);
  const containers = listed.map(async ({ Id, Labels }) => ({
    id: Id,
    // The list has whole seconds only.
    createdMs: Date.parse((await inspectContainer(Id, signal))?.Created ?? ""),
    pod: Labels["io.kubernetes.pod.name"] ?? "",
    name: Labels["io.kubernetes.container.name"] ?? "",
  }));
  return (await Promise.all(containers)).filter(({ createdMs }) => createdMs).sort((a, b) => b.createdMs - a.createdMs);
}
