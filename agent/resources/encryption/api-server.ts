import { ENCRYPTION_CONFIG, ENCRYPTION_FLAG, storedPrefix } from "../../../shared/encryption.ts";
import { KkError } from "../../../shared/errors.ts";
import type { LoadEncryptionKeys, SecretStore } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { ReadContext } from "../../host/host.ts";
import { containerArgv, type RunningContainer, runningContainers, stopContainer } from "../../system/cri/pods.ts";
import { podRuntime } from "../../system/docker.ts";
import { readRange } from "../../system/etcd.ts";
import type { KubeApi } from "../../system/kubernetes/api.ts";
import { parseFlags } from "../../system/kubernetes/formats.ts";
import { SYSTEM } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import { openOwnApi } from "../kubeadm/static-pods.ts";
import { type ActContext, type Action, required } from "../resource.ts";
import { readKeyRing } from "./key-file.ts";

/** An API server stops serving at once, but would then wait a minute for its watches to end. */
const GRACE_SECONDS = 10;
/** The kubelet waits up to five minutes before it starts a container that has ended several times. */
const START_SECONDS = 420;
const PROBE = "kkctl-encryption-check";

/** The action that has the API server use the keys in its file, and proves which one it writes with. */
export const loadEncryptionKeys: Action<LoadEncryptionKeys> = {
  interruptible: true,
  guard: async () => ({ summary: "have the API server load the keys for Secrets" }),

  async run({ controlPlane, store }, context) {
    const api = await openOwnApi(required(controlPlane, "a control plane"), context);
    const outdated = await outdatedApiServer(context);
    if (outdated) {
      context.log("restarting kube-apiserver");
      await stopContainer(outdated.id, GRACE_SECONDS, await podRuntime(context));
    }
    const remedy = "See the API server's log in /var/log/pods, and run the command again.";
    await waitUntil({ ...context, what: "the API server to start with its keys", remedy, seconds: START_SECONDS }, () =>
      whyNotLoaded(api, context),
    );
    const { writeKey } = await readKeyRing(context.host);
    if (store && writeKey) await proveWriteKey(writeKey, api, store, context);
  },
};

/** The API server's container, if it may have other keys than the file has. It reads the file only as it starts. */
export async function outdatedApiServer(context: ReadContext): Promise<RunningContainer | undefined> {
  const [container, file] = await Promise.all([apiServerContainer(context), context.host.stat(ENCRYPTION_CONFIG)]);
  if (!container || !file) return undefined;
  // A start in the future means that the clock was set back, and then the times tell nothing.
  return container.createdMs > file.ctimeMs && container.createdMs <= Date.now() ? undefined : container;
}

async function apiServerContainer(context: ReadContext): Promise<RunningContainer | undefined> {
  const containers = await runningContainers("kube-system", await podRuntime(context));
  return containers.find(({ pod, name }) => name === "kube-apiserver" && pod.startsWith("kube-apiserver-"));
}

async function whyNotLoaded(api: KubeApi, context: ReadContext): Promise<string | undefined> {
  const container = await apiServerContainer(context);
  if (!container) return "the kubelet has not started it";
  if (await outdatedApiServer(context)) return `it is older than ${ENCRYPTION_CONFIG}`;
  const flags = parseFlags((await containerArgv(container.id, await podRuntime(context))) ?? []);
  if (flags[ENCRYPTION_FLAG] !== ENCRYPTION_CONFIG) return `it runs without --${ENCRYPTION_FLAG}=${ENCRYPTION_CONFIG}`;
  const { status } = await api.send({ method: "GET", path: "/readyz" });
  return status === 200 ? undefined : "it is still starting";
}

/** Writes an empty Secret through this API server, and looks at what etcd got. */
async function proveWriteKey(key: string, api: KubeApi, store: SecretStore, context: ActContext): Promise<void> {
  const path = `${SYSTEM}/secrets/${PROBE}`;
  await api.delete(path);
  await api.create(`${SYSTEM}/secrets`, { metadata: { name: PROBE } });
  try {
    const stored = readRange(required(store.etcd, "a way into etcd"), `${store.prefix}kube-system/${PROBE}`, context);
    for await (const { value } of stored) if (isEncryptedWith(key, value)) return;
  } finally {
    await api.delete(path);
  }
  throw new KkError({
    code: "not-in-effect",
    message: `the API server stored a new Secret, and etcd does not have it under the key ${key}`,
    remedy: "See that no patch or second manifest changes the API server's flags, and run the command again.",
  });
}

/** Whether a value of etcd is encrypted with this key. */
export function isEncryptedWith(key: string, value: Buffer): boolean {
  const prefix = storedPrefix(key);
  return value.toString("latin1", 0, prefix.length) === prefix;
}
