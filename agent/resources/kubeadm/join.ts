import { randomBytes } from "node:crypto";
import { KkError } from "../../../shared/errors.ts";
import type {
  KubeadmInit,
  KubeadmInvite,
  KubeadmJoin,
  KubernetesReset,
} from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import {
  ADMIN_KUBECONFIG,
  CA_CERTIFICATE,
  KUBEADM_CONFIG,
  KUBELET_UNIT,
  PKI,
  RECORDS,
} from "../../../shared/kubeadm.ts";
import { poll } from "../../../shared/poll.ts";
import type { ReadContext } from "../../host/host.ts";
import { flushDisks } from "../../host/mounts.ts";
import { dataPaths } from "../../system/etcd.ts";
import { KubeApi } from "../../system/kubernetes/api.ts";
import { formatYaml } from "../../system/kubernetes/formats.ts";
import { SYSTEM } from "../../system/kubernetes/objects.ts";
import { unitStatus } from "../../system/systemd.ts";
import { kubeletExitReason } from "../kubernetes/checks.ts";
import { clearNode } from "../kubernetes/reset.ts";
import { type ActContext, type Action, type Difference, required } from "../resource.ts";
import { recordInitialSettings } from "./cluster-settings.ts";
import { documentOf, kubeadmWith, phasesToSkip, recordApplied, withFields } from "./config.ts";
import { clusterFiles, kubeadmTeardown, readJoinRecord, writeJoinRecord } from "./reset.ts";

const TOKEN_LIFETIME_MS = 30 * 60_000;
/** After this the nodes join all the same, and kubeadm says what is wrong. */
const CONTROLLERS_WAIT = { intervalMs: 100, timeoutMs: 30_000 };
const NEW_CLUSTER_MS = 2 * 60_000;
/** The names of an invitation's outputs. */
const INVITATION = { token: "join.token", ca: "join.ca", certificateKey: "join.certificate-key" } as const;
const DISCOVERY = `${RECORDS}/discovery.conf`;

/** The action that starts a cluster with `kubeadm init`. */
export const kubeadmInit: Action<KubeadmInit> = {
  guard: ({ reset }, context) => unlessJoined("kubeadm init", reset, context),

  run: ({ controlPlane, cluster, reset }, context) =>
    withJoinRecord(required(reset, "what to reset"), context, async () => {
      const settings = required(cluster, "the cluster's settings");
      const skipped = await phasesToSkip(settings.config, context);
      await kubeadmWith(settings.config, ["init", "--skip-token-print", ...skipped], context);
      await recordInitialSettings(settings, context);
      await recordApplied(required(controlPlane, "a control plane").config, context.host, context.host);
    }),
};

/** The action that makes a short-lived join token, and for a control plane uploads the certificates. */
export const kubeadmInvite: Action<KubeadmInvite> = {
  guard: async () => ({ summary: "make a short-lived join token" }),

  async run({ controlPlane }, context) {
    const [id, secret] = [randomBytes(3).toString("hex"), randomBytes(8).toString("hex")];
    const api = await KubeApi.open(context, ADMIN_KUBECONFIG);
    await awaitControllers(api, context);
    await api.create(`${SYSTEM}/secrets`, {
      metadata: { name: `bootstrap-token-${id}` },
      type: "bootstrap.kubernetes.io/token",
      stringData: {
        "token-id": id,
        "token-secret": secret,
        expiration: new Date(Date.now() + TOKEN_LIFETIME_MS).toISOString().replace(/\.\d+Z$/, "Z"),
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
      },
    });
    context.output(INVITATION.token, `${id}.${secret}`);
    context.output(INVITATION.ca, required(await context.host.readText(CA_CERTIFICATE), "the cluster's CA"));
    if (!controlPlane) return;

    const certificateKey = randomBytes(32).toString("hex");
    context.output(INVITATION.certificateKey, certificateKey);
    const config = await withFields(controlPlane.config, "InitConfiguration", { certificateKey });
    await kubeadmWith(
      config,
      ["init", "phase", "upload-certs", "--upload-certs", "--skip-certificate-key-print"],
      context,
    );
  },
};

/**
 * Waits for a new cluster's controllers, whose first work is to make the default account. A kubelet that starts before
 * they can sign its certificate backs off, and is Ready seconds later than one that starts after them.
 */
async function awaitControllers(api: KubeApi, { signal }: ReadContext): Promise<void> {
  const system = await api.get<{ metadata: { creationTimestamp: string } }>(SYSTEM);
  if (system && Date.now() - Date.parse(system.metadata.creationTimestamp) > NEW_CLUSTER_MS) return;
  for await (const _ of poll({ ...CONTROLLERS_WAIT, signal })) {
    if (await api.get(`${SYSTEM}/serviceaccounts/default`)) return;
  }
}

/** The action that brings the node into a cluster with `kubeadm join`. */
export const kubeadmJoin: Action<KubeadmJoin> = {
  guard: ({ reset }, context) => unlessJoined("kubeadm join", reset, context),

  run: (spec, context) =>
    withJoinRecord(required(spec.reset, "what to reset"), context, async () => {
      const { host, inputs } = context;
      // The CA came over the coordinator's own channel, so there is no signature to wait for.
      const ca = Buffer.from(required(inputs[INVITATION.ca], "the cluster's CA")).toString("base64");
      const clusters = [{ name: "", cluster: { server: spec.server, "certificate-authority-data": ca } }];
      await host.write(DISCOVERY, await formatYaml({ apiVersion: "v1", kind: "Config", clusters }));
      await kubeadmWith(
        await withSecrets(spec, context),
        ["join", ...(await phasesToSkip(spec.config, context))],
        context,
      );
      await host.remove(DISCOVERY);
      if (spec.controlPlane) await recordApplied(spec.controlPlane.config, host, host);
      else await host.write(KUBEADM_CONFIG, spec.config, { mode: 0o600 });
    }),
};

async function withSecrets({ config }: KubeadmJoin, { inputs }: ActContext): Promise<string> {
  const given = await documentOf<{ discovery?: object; controlPlane?: object }>(config, "JoinConfiguration");
  const tlsBootstrapToken = required(inputs[INVITATION.token], "a join token");
  const certificateKey = inputs[INVITATION.certificateKey];
  return withFields(config, "JoinConfiguration", {
    discovery: { ...given?.discovery, file: { kubeConfigPath: DISCOVERY }, tlsBootstrapToken },
    ...(given?.controlPlane && { controlPlane: { ...given.controlPlane, certificateKey } }),
  });
}

/** The guard of an init or a join. */
export async function unlessJoined(
  summary: string,
  reset: KubernetesReset | undefined,
  context: ReadContext,
): Promise<Difference | undefined> {
  const record = await readJoinRecord(context.host);
  if (!record && reset) await refuseLeftovers(reset, await clusterFiles(context.host), context);
  return record?.finished ? undefined : { summary };
}

/** Brackets an init or a join, so that one that stops half-way can be told from a cluster that is someone else's. */
export async function withJoinRecord(
  reset: KubernetesReset,
  context: ActContext,
  enter: () => Promise<void>,
  restoredFrom?: string,
): Promise<void> {
  const { host } = context;
  let record = await readJoinRecord(host);
  const invitation = context.inputs[INVITATION.token]?.split(".")[0];
  if (record) {
    if (invitation && invitation === record.invitation) await refuseToDropMember(reset, context);
    context.log("clearing an attempt that stopped half-way");
    await clearNode(kubeadmTeardown(reset, record, context), context);
  } else {
    record = { finished: false, kept: await clusterFiles(host) };
  }
  await writeJoinRecord(host, { ...record, finished: false, invitation });
  const began = Date.now();
  await enter().catch(async (caught: unknown) => {
    throw await withKubeletsReason(caught, began, context);
  });
  await flushDisks(host);
  await writeJoinRecord(host, { ...record, finished: true, restoredFrom });
}

/** kubeadm says only that a kubelet which keeps exiting is not healthy. */
async function withKubeletsReason(caught: unknown, sinceMs: number, context: ActContext): Promise<unknown> {
  const status = await unitStatus(KUBELET_UNIT, context).catch(() => undefined);
  if (!(caught instanceof KkError) || !status?.restarts) return caught;
  const lines = [`${KUBELET_UNIT} keeps exiting:`, ...(await kubeletExitReason(context, sinceMs))];
  return new KkError(caught.problems.map((found) => ({ ...found, message: [found.message, ...lines].join("\n") })));
}

/**
 * A member is taken out of etcd just before each invitation. Under the same one it may still have a vote, and as the
 * second of two, clearing it would end the quorum for good.
 */
async function refuseToDropMember({ etcdData }: KubernetesReset, { host }: ActContext): Promise<void> {
  if (!etcdData || !(await host.stat(dataPaths(etcdData).member))) return;
  throw new KkError({
    code: "cluster-not-ready",
    message: "the join was cut off after the node had started a member of etcd",
    remedy: "Apply again, which takes that member out first.",
  });
}

/** From here on a failure clears these places, so they must hold nothing of another cluster. A CA may be brought. */
export async function refuseLeftovers(
  { etcdData }: KubernetesReset,
  files: readonly string[],
  { host }: ReadContext,
): Promise<void> {
  const leftovers = [
    ...files.filter((path) => !path.startsWith(`${PKI}/`)),
    ...(etcdData && (await host.stat(dataPaths(etcdData).member)) ? [etcdData] : []),
  ];
  if (leftovers.length === 0) return;
  throw new KkError({
    code: "earlier-cluster",
    message: `the host has parts of an earlier cluster: ${leftovers.join(", ")}`,
    remedy: "Move them away, or run `kubeadm reset` there, then apply again.",
  });
}
