import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { connect } from "node:tls";
import { KkError } from "../../../shared/errors.ts";
import type { ControlPlane, KubeadmUpgrade } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import {
  CA_CERTIFICATE,
  COMPONENTS,
  COREFILE_CHECKS,
  type Component,
  ignoreFlag,
  KUBEADM_CONFIG,
  KUBELET_UNIT,
  manifestOf,
  PKI,
  RECORDS,
} from "../../../shared/kubeadm.ts";
import { unifiedDiff } from "../../../shared/unified-diff.ts";
import type { ReadHost } from "../../host/host.ts";
import { coversName } from "../../system/kubernetes/certificates.ts";
import { systemctl } from "../../system/systemd.ts";
import { waitUntil } from "../../system/wait.ts";
import { describeMismatches, type Effect, NO_EFFECT, problemsOf, refuseBlocked } from "../kubernetes/effect.ts";
import { type ActContext, type Action, type Resource, required } from "../resource.ts";
import {
  type Applied,
  type ClusterConfiguration,
  clusterConfigurationOf,
  documentOf,
  keepOneKubeletFlag,
  kubeadm,
  kubeadmWith,
  readApplied,
  readManifests,
  recordApplied,
  settingsOf,
  whyNotReconfigurable,
  withFields,
} from "./config.ts";
import { controlPlaneEffect, proveControlPlane } from "./running-pods.ts";
import { logsOf, waitForStaticPod } from "./static-pods.ts";

const PHASES: Record<Component, string[]> = {
  etcd: ["etcd", "local"],
  "kube-apiserver": ["control-plane", "apiserver"],
  "kube-controller-manager": ["control-plane", "controller-manager"],
  "kube-scheduler": ["control-plane", "scheduler"],
};
const CERTIFICATE = `${PKI}/apiserver.crt`;
const STAGING = `${RECORDS}/new-certificate`;

interface State {
  /** The diff of the configuration, and of manifests that were edited by hand. It is empty if there is none. */
  readonly diff: string;
  /** The components whose manifests must be made again. */
  readonly stale: readonly Component[];
  readonly staleCertificate: boolean;
  readonly running: boolean;
  readonly refusal?: string;
  readonly effect: Effect;
}

/** The resource for a control plane's static pods and its serving certificate. */
export const controlPlane: Resource<ControlPlane, State> = {
  async observe(spec, context) {
    const { host } = context;
    const [applied, manifests] = await Promise.all([readApplied(host), readManifests(host)]);
    const edited = COMPONENTS.filter((name) => applied && manifests[name] !== applied.manifests[name]);
    const reconfigured = applied && applied.config !== spec.config ? await affected(applied, spec) : [];
    const diffs = [
      applied?.config === spec.config ? "" : unifiedDiff(KUBEADM_CONFIG, applied?.config, spec.config),
      ...edited.map((name) => unifiedDiff(manifestOf(name), manifests[name], applied?.manifests[name])),
    ];
    const changing = [...edited, ...reconfigured];
    const effect = applied ? await controlPlaneEffect(spec, changing, context) : NO_EFFECT;
    const mismatched = effect.mismatches.map(({ program }) => program);
    return {
      diff: diffs.join(""),
      stale: COMPONENTS.filter((name) => changing.includes(name) || mismatched.includes(name)),
      effect,
      staleCertificate: applied !== undefined && (await servingNamesDiffer(spec.config, host)),
      running: applied !== undefined,
      refusal:
        applied &&
        whyNotReconfigurable(
          await clusterConfigurationOf(applied.config),
          await clusterConfigurationOf(spec.config),
          manifests.etcd,
        ),
    };
  },

  compare(_, { diff, stale, staleCertificate, refusal, effect }) {
    if (refusal) {
      const remedy = "Apply the plan with the value that the cluster has.";
      throw new KkError({ code: "change-refused", message: refusal, remedy });
    }
    const mismatched = describeMismatches(effect);
    if (diff === "" && !staleCertificate) return mismatched && { ...mismatched, restarts: stale };
    const summary = `configure the control plane${staleCertificate ? " and renew the API server's certificate" : ""}`;
    return { summary, diff: diff + (mismatched?.diff ?? ""), restarts: stale };
  },

  problems: ({ effect }) => problemsOf(effect),

  async apply(spec, state, context) {
    const { host, files } = context;
    const [wanted, applied] = [await clusterConfigurationOf(spec.config), await readApplied(host)];
    const before = applied && (await clusterConfigurationOf(applied.config));
    if (before?.kubernetesVersion !== wanted.kubernetesVersion) {
      const message = `this control plane is not at ${wanted.kubernetesVersion}, and only a join or an upgrade changes that`;
      throw new KkError({ code: "change-refused", message, remedy: "Apply the plan again." });
    }
    refuseBlocked(state.effect);
    if (state.staleCertificate) await renewServingCertificate(spec, context);
    // Components change one at a time, so that a failure is the component's own and not that of one it depends on.
    for (const component of state.stale) await regenerate(component, spec, wanted, context);
    await recordApplied(spec.config, host, files);
    await proveControlPlane(spec, context);
  },

  // This is what proves an init, a join and an upgrade.
  verify: proveControlPlane,

  async revert(spec, { stale }, context) {
    for (const component of stale) await waitForStaticPod(component, spec, context);
  },

  // A reset has removed the manifests by now, and no earlier ones may come back.
  unmanage: async () => {},
};

async function affected(applied: Applied, spec: ControlPlane): Promise<Component[]> {
  const [before, after] = [await clusterConfigurationOf(applied.config), await clusterConfigurationOf(spec.config)];
  return COMPONENTS.filter((name) => settingsOf(name, before) !== settingsOf(name, after));
}

async function regenerate(
  component: Component,
  spec: ControlPlane,
  { etcd }: ClusterConfiguration,
  context: ActContext,
): Promise<void> {
  const { host, files } = context;
  // The manifest that init makes would start a new, empty cluster on a member that has lost its data.
  if (component === "etcd" && !(await host.stat(`${etcd?.local?.dataDir}/member`))) {
    const remedy = `Take the node out with --remove-node ${spec.node}, and add it again.`;
    throw new KkError({ code: "change-refused", message: "this etcd member has no data", remedy });
  }
  await systemctl(["start", KUBELET_UNIT], context);
  const earlierLogs = new Set(await logsOf(component, host));
  // kubeadm writes the file itself, so the present one goes into the journal first.
  const present = await host.read(manifestOf(component));
  if (present) await files.write(manifestOf(component), present);
  await kubeadmWith(spec.config, ["init", "phase", ...PHASES[component]], context);
  await waitForStaticPod(component, spec, context, earlierLogs);
}

/** Whether the certificate lacks a name that the plan has, or has one that has left the plan. */
async function servingNamesDiffer(config: string, host: ReadHost): Promise<boolean> {
  const pem = await host.read(CERTIFICATE);
  if (!pem) return true;
  const certificate = new X509Certificate(pem);
  const namesIn = async (text: string): Promise<string[]> =>
    (await clusterConfigurationOf(text)).apiServer?.certSANs ?? [];
  const [wanted, earlier] = [await namesIn(config), await namesIn((await readApplied(host))?.config ?? config)];
  return wanted.some((name) => !coversName(certificate, name)) || earlier.some((name) => !wanted.includes(name));
}

/** Renews the API server's certificate, which needs no restart. The pair is made aside, so that one is always there. */
async function renewServingCertificate(spec: ControlPlane, context: ActContext): Promise<void> {
  const { host, files } = context;
  await host.makeFolder(STAGING, 0o700);
  try {
    for (const name of ["ca.crt", "ca.key"]) await host.symlink(`${PKI}/${name}`, `${STAGING}/${name}`);
    const config = await withFields(spec.config, "ClusterConfiguration", { certificatesDir: STAGING });
    await kubeadmWith(config, ["init", "phase", "certs", "apiserver"], context);
    for (const name of ["apiserver.key", "apiserver.crt"]) {
      const mode = name.endsWith(".key") ? 0o600 : 0o644;
      await files.write(`${PKI}/${name}`, required(await host.read(`${STAGING}/${name}`), name), { mode });
    }
  } finally {
    await host.removeTree(STAGING);
  }
  const { fingerprint256 } = new X509Certificate(required(await host.read(CERTIFICATE), CERTIFICATE));
  const wait = {
    ...context,
    what: "the new certificate to be served",
    remedy: "See the API server's log.",
    seconds: 120,
  };
  await waitUntil(wait, async () => {
    const socket = connect({ host: spec.address, port: spec.port, ca: await host.read(CA_CERTIFICATE) });
    try {
      await once(socket, "secureConnect", { signal: AbortSignal.timeout(10_000) });
      return socket.getPeerCertificate().fingerprint256 === fingerprint256 ? undefined : "the old one still is";
    } finally {
      socket.destroy();
    }
  });
}

/** The action that upgrades a control plane with kubeadm. */
export const kubeadmUpgrade: Action<KubeadmUpgrade> = {
  async guard({ controlPlane }, { host }) {
    const { kubernetesVersion } = await clusterConfigurationOf(required(controlPlane, "a control plane").config);
    const present = await appliedVersion(host);
    return present === kubernetesVersion ? undefined : { summary: `kubeadm upgrade to ${kubernetesVersion}` };
  },

  async run({ controlPlane, first }, context) {
    const spec = required(controlPlane, "a control plane");
    const { kubernetesVersion } = await clusterConfigurationOf(spec.config);
    const init = await documentOf<{ nodeRegistration?: { ignorePreflightErrors?: string[] } }>(
      spec.config,
      "InitConfiguration",
    );
    // kkctl sets the Corefile and CoreDNS's image itself afterwards.
    const flags = [ignoreFlag([...(init?.nodeRegistration?.ignorePreflightErrors ?? []), ...COREFILE_CHECKS])];
    await keepOneKubeletFlag(spec.node, context.host);
    if (first) {
      // kubeadm upgrades from the configuration in the cluster, which must have the new image tags by then.
      const present = { kubernetesVersion: await appliedVersion(context.host) };
      const config = await withFields(spec.config, "ClusterConfiguration", present);
      await kubeadmWith(config, ["init", "phase", "upload-config", "kubeadm"], context);
      await kubeadm(["upgrade", "apply", kubernetesVersion, "--yes", ...flags], context);
    } else {
      // The plan may have changed since the first control plane put its configuration there.
      await kubeadmWith(spec.config, ["init", "phase", "upload-config", "kubeadm"], context);
      await kubeadm(["upgrade", "node", ...flags], context);
    }
    for (const component of COMPONENTS) await waitForStaticPod(component, spec, context);
    // kubeadm renews a certificate with the names that it had, and the next line forgets which were the plan's.
    if (await servingNamesDiffer(spec.config, context.host)) await renewServingCertificate(spec, context);
    await recordApplied(spec.config, context.host, context.host);
  },
};

async function appliedVersion(host: ReadHost): Promise<string | undefined> {
  const applied = await readApplied(host);
  return applied && (await clusterConfigurationOf(applied.config)).kubernetesVersion;
}
