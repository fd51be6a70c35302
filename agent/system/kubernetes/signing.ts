import { randomBytes } from "node:crypto";
import { KkError } from "../../../shared/errors.ts";
import type { SignClientCertificateRequest } from "../../../shared/gen/kkctl/v1/agent_pb.ts";
import type { ReadContext } from "../../host/host.ts";
import { waitUntil } from "../wait.ts";
import { KubeApi } from "./api.ts";

const REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const SIGNING_SECONDS = 60;

interface SigningRequest {
  readonly status?: { certificate?: string; conditions?: { type: string; message?: string }[] };
}

/** Has the cluster itself sign a client's certificate, so that its own rules apply and its audit log shows it. */
export async function signClientCertificate(
  { kubeconfig, csrPem, seconds }: SignClientCertificateRequest,
  context: ReadContext,
): Promise<string> {
  const api = await KubeApi.open(context, kubeconfig);
  const name = `kkctl-${randomBytes(8).toString("hex")}`;
  const path = `${REQUESTS}/${name}`;
  const spec = {
    request: Buffer.from(csrPem).toString("base64"),
    signerName: "kubernetes.io/kube-apiserver-client",
    usages: ["client auth", "digital signature"],
    expirationSeconds: seconds,
  };
  await api.create(REQUESTS, { metadata: { name }, spec });
  const conditions = [{ type: "Approved", status: "True", reason: "KkctlKubeconfig" }];
  await api.patch(`${path}/approval`, { status: { conditions } });

  let status: SigningRequest["status"];
  const failure = (): { message?: string } | undefined => status?.conditions?.find(({ type }) => type === "Failed");
  const remedy = "See kube-controller-manager's log. It signs only if it has the key of the cluster's CA.";
  await waitUntil({ ...context, what: "the certificate to be signed", remedy, seconds: SIGNING_SECONDS }, async () => {
    status = (await api.get<SigningRequest>(path))?.status;
    return status?.certificate || failure() ? undefined : `the request ${name} has no answer`;
  });
  if (status?.certificate) return Buffer.from(status.certificate, "base64").toString();
  throw new KkError({ code: "cluster-not-ready", message: `the cluster did not sign: ${failure()?.message}`, remedy });
}
