import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import { displayUrl, parseRetryAfter } from "../../shared/http/failure.ts";
import { basicLogin, type HttpRequest, type HttpResponse } from "../../shared/http/http-client.ts";
import { parseObject } from "../../shared/json.ts";
import { faultOfAnswer } from "../../shared/registry/causes.ts";
import { type Challenge, MOST_TOKEN_BYTES } from "../../shared/registry/login.ts";
import { hasLogin } from "../../shared/registry/model.ts";
import { Faulty } from "./faulty.ts";

type Send = (url: URL, request: HttpRequest, authorization?: string) => Promise<HttpResponse>;

/** What token services answer when they do not know OAuth's form. */
const NO_OAUTH = [400, 401, 404, 405];

/** Asks as containerd does: with a login first by OAuth's POST, and then by the older GET. */
export async function fetchToken(
  { realm, service = "", scopes }: Challenge & { readonly realm: URL },
  login: RegistryEndpoint,
  send: Send,
): Promise<string> {
  const { username, password, identityToken } = login;
  const subject = `the token service ${displayUrl(realm)}`;
  const read = async (response: HttpResponse, names: readonly string[]): Promise<string> => {
    // The answer's text is never quoted: a token service may repeat what it was sent.
    const answer = parseObject(String(await response.bytes(MOST_TOKEN_BYTES).catch(() => "")));
    if (response.status >= 400) throw refusalOf(subject, response, login);
    const token = names.map((name) => answer[name]).find((value) => typeof value === "string" && value !== "");
    const { expires_in: lifetime, issued_at: issued } = answer;
    const isWellFormed =
      Number.isInteger(lifetime ?? 0) && (issued == null || /^\d{4}-\d\d-\d\dT/.test(String(issued)));
    if (token && isWellFormed) return String(token);
    const lack = token ? "an expires_in or issued_at that containerd cannot read" : `no ${names.at(-1)}`;
    throw new Faulty("registry-bad-answer", `${subject} gave ${lack}`, { odd: true });
  };

  if (hasLogin(login)) {
    const form = new URLSearchParams(
      username
        ? { grant_type: "password", username, password }
        : { grant_type: "refresh_token", refresh_token: identityToken },
    );
    for (const [name, value] of Object.entries({ service, client_id: "kkctl", scope: scopes.join(" ") }))
      if (value) form.set(name, value);
    const headers = { "content-type": "application/x-www-form-urlencoded" };
    const response = await send(realm, { method: "POST", headers, body: form.toString() });
    if (!username || !NO_OAUTH.includes(response.status)) return read(response, ["access_token"]);
    await response.discard();
  }
  const url = new URL(realm);
  if (service) url.searchParams.append("service", service);
  for (const scope of scopes) url.searchParams.append("scope", scope);
  return read(await send(url, {}, username ? basicLogin(username, password) : undefined), ["access_token", "token"]);
}

function refusalOf(subject: string, { status, header }: HttpResponse, login: RegistryEndpoint): Faulty {
  const { cause } = faultOfAnswer({ status, text: "", hasLogin: hasLogin(login), withToken: false });
  const rejected = hasLogin(login) && [400, 401, 403].includes(status);
  return new Faulty(
    rejected ? "registry-login-rejected" : cause === "image-not-found" ? "registry-bad-answer" : cause,
    `${subject} answered ${status}`,
    { status, retryAfterMs: parseRetryAfter(header("retry-after")), fromTokenService: true },
  );
}
