import { randomBytes } from "node:crypto";
import type { KubeadmInvite } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import { ADMIN_KUBECONFIG, CA_CERTIFICATE } from "../../../shared/kubeadm.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { SYSTEM } from "../../kubernetes/objects.ts";
import { required } from "../required.ts";
import type { Action } from "../resource.ts";
import { kubeadmWith, withFields } from "./run.ts";

const TOKEN_LIFETIME_MS = 30 * 60_000;

/** The names of an invitation's outputs. */
export const INVITATION = { token: "join.token", ca: "join.ca", certificateKey: "join.certificate-key" } as const;

export const kubeadmInvite: Action<KubeadmInvite> = {
  guard: async () => ({ summary: "make a short-lived join token" }),

  async run({ controlPlane }, context) {
    const [id, secret] = [randomBytes(3).toString("hex"), randomBytes(8).toString("hex")];
    await (await KubeApi.open(context, ADMIN_KUBECONFIG)).create(`${SYSTEM}/secrets`, {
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
