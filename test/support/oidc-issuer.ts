import { generateKeyPairSync, sign } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { createAuthority, type Lab } from "../lab/index.ts";

const PORT = 8444;

export interface OidcIssuer {
  readonly url: string;
  /** The path of its CA's certificate. */
  readonly ca: string;
  token(claims: object): string;
}

/** An OpenID Connect issuer under a private CA, with all that a verifier asks of one: its discovery page and its key. */
export async function startOidcIssuer(lab: Lab): Promise<OidcIssuer> {
  const authority = await createAuthority(await lab.tempDir("oidc"));
  const { cert, key } = await authority.issue([lab.address]);
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const url = `https://${lab.address}:${PORT}`;
  const pages: Record<string, object> = {
    "/.well-known/openid-configuration": { issuer: url, jwks_uri: `${url}/keys` },
    "/keys": { keys: [{ ...publicKey.export({ format: "jwk" }), kid: "1", alg: "RS256", use: "sig" }] },
  };
  const server = createServer({ cert: await readFile(cert), key: await readFile(key) }, (request, response) => {
    const page = pages[request.url ?? ""];
    response.writeHead(page ? 200 : 404, { "content-type": "application/json" }).end(JSON.stringify(page));
  });
  await lab.listen(server, PORT);
  const token = (claims: object): string => {
    const signed = [
      { alg: "RS256", kid: "1" },
      { iss: url, exp: Math.floor(Date.now() / 1000) + 3600, ...claims },
    ]
      .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
      .join(".");
    return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
  };
  return { url, ca: authority.cert, token };
}
