import { randomUUID, sign, X509Certificate } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";
import { createAuthority, type KeyPair } from "./certificates.ts";
import type { ServiceSite } from "./site.ts";

export interface Login {
  username: string;
  password: string;
}

export interface TokenRequest {
  from: string;
  method: string;
  /** The user name that was offered, rightly or not. */
  user?: string;
  scopes: string[];
  status: number;
}

export interface TokenServer {
  /** The registry's `auth.token` settings. */
  settings: { realm: string; service: string; issuer: string; rootcertbundle: string };
  requests: TokenRequest[];
}

const NAME = "lab";
const LIFETIME_SECONDS = 300;
const encode = (value: object): string => Buffer.from(JSON.stringify(value)).toString("base64url");

/** Reads either form of request: GET with basic authentication, or OAuth's POST. */
async function readRequest(request: IncomingMessage): Promise<{ scopes: string[]; offered?: Login }> {
  const isForm = request.method === "POST";
  const fields = new URLSearchParams(isForm ? await text(request) : request.url?.split("?")[1]);
  const scopes = fields.getAll("scope").flatMap((scope) => scope.split(" ").filter(Boolean));
  const basic = Buffer.from(request.headers.authorization?.replace(/^Basic /i, "") ?? "", "base64").toString();
  const [username, ...rest] = isForm ? [fields.get("username"), fields.get("password")] : basic.split(":");
  return { scopes, offered: username ? { username, password: rest.join(":") } : undefined };
}

/** Issues distribution's bearer tokens: to `login` alone, or to anyone if there is none. */
export async function startTokenServer(site: ServiceSite, login?: Login, tls?: KeyPair): Promise<TokenServer> {
  const signer = await createAuthority(await site.tempDir("token"));
  const key = await readFile(signer.key);
  const x5c = [new X509Certificate(await readFile(signer.cert)).raw.toString("base64")];
  const requests: TokenRequest[] = [];

  const issue = (user: string, scopes: string[]): string => {
    const access = scopes.map((scope) => {
      const [type, name, actions = ""] = scope.split(":");
      return { type, name, actions: actions.split(",") };
    });
    const now = Math.floor(Date.now() / 1000);
    const times = { iat: now, nbf: now, exp: now + LIFETIME_SECONDS };
    const claims = { iss: NAME, aud: NAME, sub: user, jti: randomUUID(), access, ...times };
    const signed = `${encode({ typ: "JWT", alg: "ES256", x5c })}.${encode(claims)}`;
    return `${signed}.${sign("sha256", Buffer.from(signed), { key, dsaEncoding: "ieee-p1363" }).toString("base64url")}`;
  };

  const answer = async (request: IncomingMessage, response: ServerResponse): Promise<void> => {
    const { scopes, offered } = await readRequest(request);
    const allowed = !login || (offered?.username === login.username && offered.password === login.password);
    const status = allowed ? 200 : 401;
    const { method = "", socket } = request;
    requests.push({ from: socket.remoteAddress ?? "", method, user: offered?.username, scopes, status });
    const token = allowed && issue(offered?.username ?? "", scopes);
    const body = token
      ? { token, access_token: token, expires_in: LIFETIME_SECONDS }
      : { errors: [{ code: "UNAUTHORIZED", message: "authentication required" }] };
    response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(body));
  };

  const server = tls
    ? createTlsServer({ cert: await readFile(tls.cert), key: await readFile(tls.key) })
    : createServer();
  server.on("request", (request, response) => answer(request, response).catch(() => response.destroy()));
  const { port } = await site.listen(server.unref());
  const realm = `${tls ? "https" : "http"}://${site.address}:${port}/token`;
  return { settings: { realm, service: NAME, issuer: NAME, rootcertbundle: signer.cert }, requests };
}
