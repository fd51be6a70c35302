import type { KubeadmInit } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { required } from "../required.ts";
import type { Action } from "../resource.ts";
import { recordApplied } from "./applied.ts";
import { adoptClusterSettings } from "./cluster-settings.ts";
import { enlist, unlessEnlisted } from "./enlist.ts";
import { kubeadmWith, phasesToSkip } from "./run.ts";

export const kubeadmInit: Action<KubeadmInit> = {
  guard: ({ reset }, context) => unlessEnlisted("kubeadm init", reset, context),

  run: ({ controlPlane, cluster, reset }, context) =>
    enlist(required(reset, "what to reset"), context, async () => {
      const settings = required(cluster, "the cluster's settings");
      const skipped = await phasesToSkip(settings.config, context);
      await kubeadmWith(settings.config, ["init", "--skip-token-print", ...skipped], context);
      await adoptClusterSettings(settings, context);
      await recordApplied(required(controlPlane, "a control plane").config, context.host, context.host);
    }),
};
