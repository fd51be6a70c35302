import type { KubeadmJoin } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { KUBEADM_CONFIG, RECORDS } from "../../../shared/kubeadm.ts";
import { formatYaml } from "../../kubernetes/yaml.ts";
import { required } from "../required.ts";
import type { ActContext, Action } from "../resource.ts";
import { recordApplied } from "./applied.ts";
import { enlist, unlessEnlisted } from "./enlist.ts";
import { INVITATION } from "./invite.ts";
import { documentOf, kubeadmWith, phasesToSkip, withFields } from "./run.ts";

const DISCOVERY = `${RECORDS}/discovery.conf`;

export const kubeadmJoin: Action<KubeadmJoin> = {
  guard: ({ reset }, context) => unlessEnlisted("kubeadm join", reset, context),

  run: (spec, context) =>
    enlist(required(spec.reset, "what to reset"), context, async () => {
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
