import type { HttpResponse } from "../../shared/http/http-client.ts";
import { apiRootOf, hasLogin, originOf } from "../../shared/registry/model.ts";
import { asFault, Faulty } from "./faulty.ts";
import type { Session } from "./session.ts";

const ANSWER_MS = 6000;
const NO_SUCH_MANIFEST = `kkctl/proof/manifests/sha256:${"0".repeat(64)}`;

/** Throws unless a host is a registry that can be reached, and takes its login if it has one. */
export async function ping(host: Session): Promise<void> {
  const { endpoint } = host;
  const root = endpoint.apiPath ? apiRootOf(endpoint) : `${originOf(endpoint)}/v2`;
  let response: HttpResponse;
  try {
    response = await host.ask(new URL(`${root}/`), { stallMs: ANSWER_MS });
  } catch (caught) {
    const { cause, detail, status, takesTokens, fromTokenService } = asFault(caught).fault;
    // Many token services refuse an anonymous request that names no repository.
    if (takesTokens || (fromTokenService && !hasLogin(endpoint))) return;
    if (status === 404 && (endpoint.prefix !== "" || endpoint.apiPath !== "")) return refuseCatchAll(host);
    throw cause === "image-not-found" ? new Faulty("registry-bad-answer", detail) : caught;
  }
  await response.discard();
  const isPage = /html/.test(response.header("content-type") ?? "");
  if (isPage || !response.header("docker-distribution-api-version")) await refuseCatchAll(host);
}

/** containerd stays with the first host that says it has an image, so one that says so of all images ends every pull. */
async function refuseCatchAll(host: Session): Promise<void> {
  const url = new URL(`${apiRootOf(host.endpoint)}/${NO_SUCH_MANIFEST}`);
  const answer = await host.ask(url, { method: "HEAD", stallMs: ANSWER_MS }).catch(asFault);
  if (answer instanceof Faulty) return;
  await answer.discard();
  const type = answer.header("content-type") ?? "no type";
  const detail = `it answers HTTP ${answer.status} with ${type} for an image that does not exist`;
  throw new Faulty("registry-bad-answer", detail, { endsPull: true });
}
