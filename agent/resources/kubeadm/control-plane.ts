import { KkError } from "../../../shared/errors.ts";
import type { ControlPlane } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { COMPONENTS, type Component, KUBEADM_CONFIG, KUBELET_UNIT, manifestOf } from "../../../shared/kubeadm.ts";
import { unifiedDiff } from "../../../shared/unified-diff.ts";
import { describeMismatches, type Effect, NO_EFFECT, problemsOf, refuseObstacles } from "../kubernetes/effect.ts";
import type { ActContext, Resource } from "../resource.ts";
import { type Applied, readApplied, readManifests, recordApplied } from "./applied.ts";
import { type ClusterConfiguration, clusterConfigurationOf, settingsOf } from "./cluster-configuration.ts";
import { whyNotReconfigurable } from "./lasting-settings.ts";
import { kubeadmWith } from "./run.ts";
import { controlPlaneEffect, proveControlPlane } from "./running-pods.ts";
import { renewServingCertificate, servingNamesDiffer } from "./serving-certificate.ts";
import { logsOf, waitForStaticPod } from "./static-pods.ts";

const PHASES: Record<Component, string[]> = {
  etcd: ["etcd", "local"],
  "kube-apiserver": ["control-plane", "apiserver"],
  "kube-controller-manager": ["control-plane", "controller-manager"],
  "kube-scheduler": ["control-plane", "scheduler"],
};

interface State {
  /** Of the configuration, and of manifests that were edited by hand. Empty if there is none. */
  readonly diff: string;
  /** Their manifests must be made again. */
  readonly stale: readonly Component[];
  readonly staleCertificate: boolean;
  readonly running: boolean;
  readonly refusal?: string;
  readonly effect: Effect;
}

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
    const astray = effect.mismatches.map(({ program }) => program);
    return {
      diff: diffs.join(""),
      stale: COMPONENTS.filter((name) => changing.includes(name) || astray.includes(name)),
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
    const astray = describeMismatches(effect);
    if (diff === "" && !staleCertificate) return astray && { ...astray, restarts: stale };
    const summary = `configure the control plane${staleCertificate ? " and renew the API server's certificate" : ""}`;
    return { summary, diff: diff + (astray?.diff ?? ""), restarts: stale };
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
    refuseObstacles(state.effect);
    if (state.staleCertificate) await renewServingCertificate(spec, context);
    // One at a time, so that a failure is the component's own and not that of one it depends on.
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
  release: async () => {},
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
  await host.run(["systemctl", "start", KUBELET_UNIT], { signal: context.signal });
  const earlierLogs = new Set(await logsOf(component, host));
  // kubeadm writes the file itself, so the present one goes into the journal first.
  const present = await host.read(manifestOf(component));
  if (present) await files.write(manifestOf(component), present);
  await kubeadmWith(spec.config, ["init", "phase", ...PHASES[component]], context);
  await waitForStaticPod(component, spec, context, earlierLogs);
}
