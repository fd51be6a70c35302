import { posix } from "node:path";
import { KkError } from "../../../shared/errors.ts";
import type { ControlPlane } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG, COMPONENTS, type Component, manifestOf } from "../../../shared/kubeadm.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { parseYaml } from "../../system/kubernetes/formats.ts";
import { isReady, NODES, type Pod, SYSTEM } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import type { ActContext, Action } from "../resource.ts";

export const POD_LOGS = "/var/log/pods";
/** The kubelet deletes a pod's logs with the pod, as when a rollback replaces it. */
const SAVED_LOGS = "/var/log/kkctl";
const MOST_SAVED_CHARACTERS = 256 * 1024;
const CONFIG_HASH = "kubernetes.io/config.hash";
const LINES_QUOTED = 5;
const STARTS_THAT_MEAN_A_CRASH_LOOP = 3;

/** Opens this node's own API server, where the cluster's endpoint could lead to another. */
export function openOwnApi({ address, port }: ControlPlane, context: ReadContext): Promise<KubeApi> {
  return KubeApi.open(context, ADMIN_KUBECONFIG, `https://${formatHostPort({ host: address, port })}`);
}

/** Waits until this node's own API server shows the pod as its manifest now has it, and Ready. */
export async function waitForStaticPod(
  component: Component,
  controlPlane: ControlPlane,
  context: ActContext,
  earlierLogs?: ReadonlySet<string>,
): Promise<void> {
  const [manifest] = await parseYaml<Pod>((await context.host.readText(manifestOf(component))) ?? "");
  if (!manifest) return;
  const api = await openOwnApi(controlPlane, context);
  const remedy = "It has written no log. See `journalctl -u kubelet` on the node for why it did not start.";
  let isQuoted = false;
  const fatalReason = async (): Promise<string | undefined> => {
    const verdict = earlierLogs && (await crashLoop(component, earlierLogs, context.host));
    isQuoted = verdict !== undefined;
    return verdict;
  };
  await waitUntil(
    { ...context, what: `${component} to run with its new settings`, remedy, seconds: 300 },
    async () => {
      const pod = await api.get<Pod>(`${SYSTEM}/pods/${component}-${controlPlane.node}`);
      if (!pod || podFingerprint(pod) !== podFingerprint(manifest)) return "the kubelet has not replaced it";
      if (!isReady(pod)) return "it is not Ready";
      // While the API server was down, the pod's record could not say so.
      const { status } = await api.send({ method: "GET", path: "/readyz" });
      return status === 200 ? undefined : "the API server is still starting";
    },
    fatalReason,
  ).catch(async (caught: unknown) => {
    const log =
      caught instanceof KkError && (await lastLog(await freshLogs(component, earlierLogs, context.host), context.host));
    if (!log) throw caught;
    const saved = `${SAVED_LOGS}/${component}.log`;
    await context.host.write(saved, log.slice(-MOST_SAVED_CHARACTERS), { mode: 0o600 });
    throw new KkError({
      code: "cluster-not-ready",
      message: [caught.message, ...(isQuoted ? [] : lastLines(log))].join("\n"),
      remedy: `Mend the setting that it objects to. Its log is saved as ${saved} on the node.`,
    });
  });
}

/**
 * The action that waits for a control plane after its kubelet was replaced. A new release can hash the same manifests
 * differently, and then restarts every static pod. The old pods still look Ready for a moment, so this goes by the
 * hashes that the kubelet itself has.
 */
export const staticPodsReady: Action<ControlPlane> = {
  readOnly: true,
  interruptible: true,
  guard: async () => ({ summary: "wait for the control plane's pods" }),

  async run(controlPlane, context) {
    const { node } = controlPlane;
    const api = await openOwnApi(controlPlane, context);
    const remedy = "See `journalctl -u kubelet` and /var/log/pods on the node, and apply again.";
    await waitUntil(
      { ...context, what: "the new kubelet to run the control plane", remedy, seconds: 300 },
      async () => {
        const ofKubelet = await api.get<{ items: Pod[] | null }>(`${NODES}/${node}/proxy/pods`);
        for (const component of COMPONENTS) {
          if (!(await context.host.stat(manifestOf(component)))) continue;
          const name = `${component}-${node}`;
          const hash = ofKubelet?.items?.find(({ metadata }) => metadata.name === name)?.metadata.annotations?.[
            CONFIG_HASH
          ];
          const pod = await api.get<Pod>(`${SYSTEM}/pods/${name}`);
          if (!hash || pod?.metadata.annotations?.[CONFIG_HASH] !== hash) return `it has not started ${component} yet`;
          if (!isReady(pod)) return `${component} is not Ready`;
        }
        const { status } = await api.send({ method: "GET", path: "/readyz" });
        return status === 200 ? undefined : "the API server is still starting";
      },
    );
  },
};

/** Lists a component's logs, one for each start of its container. The kubelet keeps only the last few. */
export async function logsOf(component: Component, host: ReadHost): Promise<string[]> {
  const pods = (await host.list(POD_LOGS)).filter((name) => name.startsWith(`kube-system_${component}-`));
  const folders = pods.map((pod) => `${POD_LOGS}/${pod}/${component}`);
  const files = await Promise.all(
    folders.map(async (folder) => (await host.list(folder)).map((name) => `${folder}/${name}`)),
  );
  return files.flat();
}

/** Quotes a component's log if its new pod keeps exiting. */
export async function crashLoop(
  component: Component,
  earlierLogs: ReadonlySet<string>,
  host: ReadHost,
): Promise<string | undefined> {
  const fresh = await freshLogs(component, earlierLogs, host);
  if (!fresh.some((path) => startOf(path) >= STARTS_THAT_MEAN_A_CRASH_LOOP)) return undefined;
  const log = await lastLog(fresh, host);
  return log === undefined ? undefined : [`${component} keeps exiting:`, ...lastLines(log)].join("\n");
}

/** Lists the logs of pods that had none among the earlier ones. */
async function freshLogs(
  component: Component,
  earlierLogs: ReadonlySet<string> | undefined,
  host: ReadHost,
): Promise<string[]> {
  const earlierPods = new Set([...(earlierLogs ?? [])].map((path) => path.split("/")[4]));
  return (await logsOf(component, host)).filter(
    (path) => path.endsWith(".log") && !earlierPods.has(path.split("/")[4]),
  );
}

function startOf(path: string): number {
  return Number.parseInt(posix.basename(path), 10) + 1;
}

/** The last start but one has said all that it will, but the kubelet may have removed its log already. */
async function lastLog(paths: readonly string[], host: ReadHost): Promise<string | undefined> {
  const lastTwo = paths.toSorted((a, b) => startOf(a) - startOf(b)).slice(-2);
  return (await Promise.all(lastTwo.map((path) => host.readText(path)))).find(Boolean);
}

function lastLines(log: string): string[] {
  const lines = log.trimEnd().split("\n").slice(-LINES_QUOTED);
  return lines.map((line) => line.replace(/^\S+ std\w+ \w /, ""));
}

function podFingerprint({ spec }: Pod): string {
  return JSON.stringify(
    spec.containers.map(({ image, command, volumeMounts = [], env = [] }) => [
      image,
      command,
      volumeMounts.map(({ mountPath }) => mountPath),
      env.map(({ name }) => name),
    ]),
  );
}
