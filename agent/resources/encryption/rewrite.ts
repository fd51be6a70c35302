import { KkError } from "../../../shared/errors.ts";
import type { RewriteSecrets, SecretStore } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { counted, someOf } from "../../../shared/words.ts";
import { dropHistory, readRange } from "../../system/etcd.ts";
import { type KubeApi, reasonOf } from "../../system/kubernetes/api.ts";
import { type Metadata, SYSTEM } from "../../system/kubernetes/objects.ts";
import { openOwnApi } from "../kubeadm/static-pods.ts";
import { type ActContext, type Action, required } from "../resource.ts";
import { isEncryptedWith } from "./api-server.ts";
import { readKeyRing } from "./key-file.ts";

// This record is in the cluster, so a snapshot brings back the one that is true of its own Secrets.
const RECORD_NAME = "kkctl-encryption";
const RECORD = `${SYSTEM}/configmaps/${RECORD_NAME}`;
const PAGE = "32";
const AT_ONCE = 8;

/** The action that stores every Secret again with the present key, and takes the earlier copies out of etcd. */
export const rewriteSecrets: Action<RewriteSecrets> = {
  interruptible: true,
  guard: async () => ({ summary: "store every Secret again with the newest key" }),

  async run({ controlPlane, store }, context) {
    const api = await openOwnApi(required(controlPlane, "a control plane"), context);
    const key = required((await readKeyRing(context.host)).writeKey, "a key to write with");
    const secrets = await listSecrets(api);
    const refusals: string[] = [];
    for (let start = 0; start < secrets.length; start += AT_ONCE) {
      const batch = secrets.slice(start, start + AT_ONCE).map((secret) => rewrite(secret, api));
      refusals.push(...(await Promise.all(batch)).flat());
    }
    if (refusals.length > 0) {
      throw new KkError({
        code: "cluster-not-ready",
        message: [
          `the API server would not store ${counted(refusals.length, "Secret")} again:`,
          ...refusals.slice(0, 5),
        ].join("\n"),
        remedy: "Mend what it reports, such as an admission webhook that is down, and run the command again.",
      });
    }
    if (store) {
      await requireAllEncrypted(key, store, context);
      await dropHistory(required(store.etcd, "a way into etcd"), context);
    }
    context.log(`${key} encrypts ${counted(secrets.length, "Secret")}`);
    const record = { apiVersion: "v1", kind: "ConfigMap", metadata: { name: RECORD_NAME }, data: { key } };
    await api.apply(RECORD, JSON.stringify(record));
  },
};

/** The key with which all Secrets were last stored. It is empty if they never were. */
export async function rewrittenWith(api: KubeApi): Promise<string> {
  return (await api.get<{ data?: { key?: string } }>(RECORD))?.data?.key ?? "";
}

/** Takes all the names first, since a list that is read slowly expires. */
async function listSecrets(api: KubeApi): Promise<Pick<Metadata, "namespace" | "name">[]> {
  const secrets = [];
  let next = "";
  do {
    const page = await api.get<{ metadata: { continue?: string }; items: { metadata: Metadata }[] }>(
      `/api/v1/secrets?${new URLSearchParams({ limit: PAGE, continue: next })}`,
    );
    secrets.push(...(page?.items ?? []).map(({ metadata: { namespace, name } }) => ({ namespace, name })));
    next = page?.metadata.continue ?? "";
  } while (next !== "");
  return secrets;
}

/** An empty patch changes nothing and meets no conflict. The API server writes if the stored copy has another key. */
async function rewrite({ namespace, name }: Pick<Metadata, "namespace" | "name">, api: KubeApi): Promise<string[]> {
  const path = `/api/v1/namespaces/${namespace}/secrets/${name}`;
  const answer = await api.send({ method: "PATCH", path, body: {}, contentType: "application/merge-patch+json" });
  return [200, 404].includes(answer.status) ? [] : [`${namespace}/${name}: ${reasonOf(answer)}`];
}

async function requireAllEncrypted(key: string, { etcd, prefix }: SecretStore, context: ActContext): Promise<void> {
  const others: string[] = [];
  for await (const stored of readRange(required(etcd, "a way into etcd"), prefix, context)) {
    if (!isEncryptedWith(key, stored.value)) others.push(stored.key.slice(prefix.length));
  }
  if (others.length === 0) return;
  throw new KkError({
    code: "not-in-effect",
    message: `etcd still has ${someOf(others)} in clear, or under another key than ${key}`,
    remedy: "Stop any API server that the plan does not list, and run the command again.",
  });
}
