import { messageOf } from "../../../shared/errors.ts";
import type { OidcCheck } from "../../../shared/gen/kkctl/v1/kubernetes_steps_pb.ts";
import type { ReadHost } from "../../host/host.ts";
import { type KubeApi, reasonOf } from "../../system/kubernetes/api.ts";
import { waitUntil } from "../../system/wait.ts";
import { type Action, required } from "../resource.ts";
import { logsOf, openOwnApi } from "./static-pods.ts";

/** The API server tries its issuer every ten seconds. */
const SECONDS = 25;

/**
 * The check that the API server has its issuer's keys. An API server starts without them, and then refuses every token.
 * Failing is only a warning, as the issuer may be an add-on that has yet to be installed.
 */
export const oidcCheck: Action<OidcCheck> = {
  readOnly: true,
  guard: async () => ({ summary: "check that the API server reaches its OIDC issuer" }),

  async run(spec, context) {
    const api = await openOwnApi(required(spec.controlPlane, "a control plane"), context);
    const remedy =
      "Until it does, every token is refused. Check oidc.issuer and oidc.ca, and the way there from the node.";
    const wait = { ...context, what: `the API server to get the keys of ${spec.issuer}`, remedy, seconds: SECONDS };
    await waitUntil(wait, () => whyNoKeys(spec, api)).catch(async (caught: unknown) => {
      context.signal.throwIfAborted();
      const message = [messageOf(caught), ...(await lastComplaint(context.host))].join("\n");
      context.warn({ code: "effect-in-doubt", message, remedy });
    });
  },
};

/** Has a token reviewed that nobody signed. A server that objects to its signature has compared it with the keys. */
async function whyNoKeys({ issuer, clientId }: OidcCheck, api: KubeApi): Promise<string | undefined> {
  const claims = { iss: issuer, aud: clientId, exp: Math.floor(Date.now() / 1000) + 60 };
  const parts = [{ alg: "RS256" }, claims, "unsigned"].map((part) =>
    Buffer.from(JSON.stringify(part)).toString("base64url"),
  );
  const body = { spec: { token: parts.join(".") } };
  const answer = await api.send({ method: "POST", path: "/apis/authentication.k8s.io/v1/tokenreviews", body });
  if (answer.status >= 300) return reasonOf(answer);
  const { error = "" } = (JSON.parse(answer.text) as { status: { error?: string } }).status;
  return /authenticator not initialized|fetching keys.*/.exec(error)?.[0];
}

/** The API server says only in its log why it cannot reach the issuer. */
async function lastComplaint(host: ReadHost): Promise<string[]> {
  const paths = (await logsOf("kube-apiserver", host)).filter((path) => path.endsWith(".log"));
  const texts = await Promise.all(paths.map((path) => host.readText(path)));
  // Each line starts with its time.
  const lines = texts.flatMap((text) => text?.match(/^.*oidc authenticator: .*$/gm) ?? []).sort();
  return lines.slice(-1).map((line) => line.slice(line.indexOf("oidc authenticator: ")));
}
