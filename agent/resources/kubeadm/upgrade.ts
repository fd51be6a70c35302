import type { KubeadmUpgrade } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { COMPONENTS } from "../../../shared/kubeadm.ts";
import type { Host } from "../../host/host.ts";
import { required } from "../required.ts";
import type { Action } from "../resource.ts";
import { readApplied, recordApplied } from "./applied.ts";
import { clusterConfigurationOf } from "./cluster-configuration.ts";
import { documentOf, kubeadm, kubeadmWith, withFields } from "./run.ts";
import { renewServingCertificate, servingNamesDiffer } from "./serving-certificate.ts";
import { waitForStaticPod } from "./static-pods.ts";

// These only ask whether kubeadm could migrate the Corefile, and kkctl sets that and the image itself afterwards.
const NOT_KUBEADMS_CONCERN = ["CoreDNSUnsupportedPlugins", "CoreDNSMigration"];
const KUBELET_FLAGS = "/var/lib/kubelet/kubeadm-flags.env";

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
    const ignored = [...(init?.nodeRegistration?.ignorePreflightErrors ?? []), ...NOT_KUBEADMS_CONCERN];
    const all = ignored.find((check) => check.toLowerCase() === "all");
    const flags = [`--ignore-preflight-errors=${all ?? ignored.join(",")}`];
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

/** kubeadm 1.35.0 leaves this file without flags, and then fails on such a file. kkctl's kubelet does not read it. */
async function keepOneKubeletFlag(node: string, host: Host): Promise<void> {
  if ((await host.readText(KUBELET_FLAGS))?.includes("--")) return;
  await host.write(KUBELET_FLAGS, `KUBELET_KUBEADM_ARGS="--hostname-override=${node}"\n`);
}

async function appliedVersion(host: Host): Promise<string | undefined> {
  const applied = await readApplied(host);
  return applied && (await clusterConfigurationOf(applied.config)).kubernetesVersion;
}
