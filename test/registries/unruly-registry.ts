import { createHash, randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer } from "node:https";
import { buffer, text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { pack } from "tar-stream";
import { createAuthority } from "../lab/index.ts";

const OCI = "application/vnd.oci.image";
const [INDEX, MANIFEST] = [`${OCI}.index.v1+json`, `${OCI}.manifest.v1+json`];
const sha256 = (bytes) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** The first two are mirrors. All are one server, which tells them apart by the name that it is called by. */
export const HOSTS = ["first.test", "second.test", "storage.test", "auth.test"];
export const UNRULY_LOGIN = { username: "robot", password: "a w0rd that must not stray" };
export const STAGES = ["tag", "manifest", "config", "layer"];
const BASIC = `Basic ${btoa(`${UNRULY_LOGIN.username}:${UNRULY_LOGIN.password}`)}`;
const [PRIVATE_TOKEN, PUBLIC_TOKEN] = ["token-for-the-login", "token-for-anyone"];

/** An image that shares nothing with any other, so that no pull finds a part of it on the node. */
async function buildImage({ index = false, layerBytes = 100 }) {
  const objects = new Map();
  const add = (stage, mediaType, content) => {
    const body = Buffer.isBuffer(content) ? content : Buffer.from(JSON.stringify(content));
    objects.set(sha256(body), { stage, mediaType, body });
    return { mediaType, digest: sha256(body), size: body.length };
  };
  const archive = pack();
  archive.entry({ name: "data" }, randomBytes(layerBytes));
  archive.finalize();
  const tar = await buffer(archive);
  const platform = { os: "linux", architecture: "amd64" };
  const rootfs = { type: "layers", diff_ids: [sha256(tar)] };
  const config = add("config", `${OCI}.config.v1+json`, { ...platform, rootfs });
  const layers = [add("layer", `${OCI}.layer.v1.tar+gzip`, gzipSync(tar))];
  const manifest = add("manifest", MANIFEST, { schemaVersion: 2, mediaType: MANIFEST, config, layers });
  const listed = { schemaVersion: 2, mediaType: INDEX, manifests: [{ ...manifest, platform }] };
  const { digest } = index ? add("manifest", INDEX, listed) : manifest;
  return { digest, objects: objects.set("1", { ...objects.get(digest), stage: "tag" }) };
}

/** Sends a body as a good registry does, but for what is overridden. */
function send({ request, response, object }, { body = object.body, status = 200, headers, ranges = true, most } = {}) {
  const [, from, to] = (ranges && /^bytes=(\d+)-(\d*)$/.exec(request.headers.range ?? "")) || [];
  const part = from ? body.subarray(Number(from), to ? Number(to) + 1 : undefined) : body;
  const all = {
    "content-type": object.mediaType,
    "content-length": part.length,
    "docker-content-digest": sha256(object.body),
    "content-range": from && `bytes ${from}-${Number(from) + part.length - 1}/${body.length}`,
    ...headers,
  };
  response.writeHead(from ? 206 : status, Object.fromEntries(Object.entries(all).filter(([, v]) => v !== undefined)));
  if (request.method === "HEAD" || most === undefined || most >= part.length) return response.end(part);
  response.flushHeaders();
  response.write(part.subarray(0, most), () => response.socket?.end());
}

const status =
  (code, headers) =>
  ({ response }) =>
    response.writeHead(code, headers).end();
const withHeaders = (headers) => (call) => send(call, { headers });
const withType = (type) => withHeaders({ "content-type": type });
const withBody = (change) => (call) => send(call, { body: change(call.object.body) });
const onHead = (quirk) => (call) => (call.request.method === "HEAD" ? quirk : send)(call);
const onGet = (quirk) => (call) => (call.request.method === "GET" ? quirk : send)(call);
const redirect = (code, to) => (call) => status(code, { location: to(call) })(call);
const onward = ({ url }, query) => `${url.pathname}?${query}`;
const hops = (count) => (call) => {
  const made = Number(call.url.searchParams.get("hop"));
  return made < count ? redirect(302, () => onward(call, `hop=${made + 1}`))(call) : send(call);
};
const toStorage = (query) => redirect(307, (call) => call.origin("storage.test") + onward(call, query));
const webPage = ({ response }) => {
  const page = "<html><body>Please sign in to the network</body></html>";
  response.writeHead(200, { "content-type": "text/html", "content-length": page.length }).end(page);
};

/** Ways to answer a request for a part of an image. None depends on an earlier request. */
export const QUIRKS = {
  none: send,
  ...Object.fromEntries([204, 302, 304, 400, 403, 404, 429, 500, 501].map((code) => [`status ${code}`, status(code)])),
  "status 203": (call) => send(call, { status: 203 }),
  "405 to HEAD": onHead(status(405)),
  "404 to HEAD": onHead(status(404)),
  "404 to GET": onGet(status(404)),
  "416 to a range": (call) => (call.request.headers.range ? status(416) : send)(call),
  "web page": webPage,
  "web page to GET": onGet(webPage),
  "type JSON": withType("application/json"),
  "type octet-stream": withType("application/octet-stream"),
  "type plain text": withType("text/plain"),
  "no type": withType(undefined),
  "type with a charset": (call) => withType(`${call.object.mediaType}; charset=utf-8`)(call),
  "type in capitals": (call) => withType(call.object.mediaType.toUpperCase())(call),
  "type of the other kind": (call) => withType(call.object.mediaType === INDEX ? MANIFEST : INDEX)(call),
  "type of Docker's": withType("application/vnd.docker.distribution.manifest.v2+json"),
  "no digest": withHeaders({ "docker-content-digest": undefined }),
  "wrong digest": withHeaders({ "docker-content-digest": sha256("other") }),
  "malformed digest": withHeaders({ "docker-content-digest": "sha256:abc" }),
  "no length": withHeaders({ "content-length": undefined }),
  "length 0 to HEAD": onHead(withHeaders({ "content-length": 0 })),
  "wrong length to HEAD": onHead(withHeaders({ "content-length": 99 })),
  "huge length to HEAD": onHead(withHeaders({ "content-length": 5_000_000 })),
  "empty body": withBody(() => Buffer.alloc(0)),
  "short body": withBody((body) => body.subarray(0, -1)),
  "long body": withBody((body) => Buffer.concat([body, Buffer.from("\n")])),
  "a flipped bit": withBody((body) => body.map((byte, at) => (at === body.length - 20 ? byte ^ 1 : byte))),
  "hangs up": ({ response }) => response.socket.end(),
  "hangs up after the headers": (call) => send(call, { most: 0 }),
  "hangs up near the end": (call) => send(call, { ranges: false, most: call.object.body.length - 10 }),
  "hangs up after each third": (call) => send(call, { most: Math.ceil(call.object.body.length / 3) }),
  "hangs up, and refuses a range": (call) =>
    call.request.headers.range ? status(416)(call) : send(call, { most: call.object.body.length >> 1 }),
  "ignores ranges": (call) => send(call, { ranges: false }),
  compresses: (call) =>
    /gzip/.test(call.request.headers["accept-encoding"] ?? "")
      ? send(call, { body: gzipSync(call.object.body), headers: { "content-encoding": "gzip" } })
      : send(call),
  "says that it compresses": withHeaders({ "content-encoding": "gzip" }),
  "redirects once": hops(1),
  "redirects 9 times": hops(9),
  "redirects 10 times": hops(10),
  "redirects to storage": toStorage(""),
  "redirects to storage that wants a token": toStorage("wants=token"),
  "redirects to storage that wants a login": toStorage("wants=login"),
  "redirects to a web page": redirect(303, (call) => `${call.origin("storage.test")}/portal`),
  "redirects to FTP": redirect(302, () => "ftp://storage.test/file"),
  "redirects to a closed port": redirect(302, () => "http://storage.test:9/file"),
  "redirects to plain HTTP": redirect(307, (call) => call.origin(call.url.hostname, "http") + onward(call, "open")),
};

const bearer = (realm) => `Bearer realm="${realm}",service="unruly"`;
const tokenAt = (manner) => (call) => bearer(`${call.origin("auth.test")}/token/${call.repository}/${manner}`);

/** Ways to ask for a login: each gives the `WWW-Authenticate` of a request that lacks one. */
export const GATES = {
  open: () => undefined,
  basic: () => 'Basic realm="unruly"',
  token: tokenAt("usual"),
  "token for blobs only": (call) => (call.url.pathname.includes("/blobs/") ? tokenAt("usual")(call) : undefined),
  "token by GET only": tokenAt("post-404"),
  "token service that forbids POST": tokenAt("post-403"),
  "token under its older name only": tokenAt("old-name"),
  "token whose lifetime is text": tokenAt("text-lifetime"),
  "token service that is a web page": tokenAt("web-page"),
  "token service that redirects": tokenAt("redirect-307"),
  "token service that has moved": tokenAt("redirect-302"),
  "token service in plain HTTP": (call) => bearer(`${call.origin("auth.test", "http")}/token/${call.repository}/usual`),
  "token service with no host": () => bearer("/token"),
  "two challenges in two lines": (call) => ['Basic realm="unruly"', tokenAt("usual")(call)],
  "two challenges in one line": (call) => `Basic realm="unruly", ${tokenAt("usual")(call)}`,
  // Harbor does so to a project's robot when the token's first scope is another project's.
  "token, and then the login itself": (call) =>
    call.request.headers.authorization ? 'Basic realm="unruly"' : tokenAt("usual")(call),
  "an unknown scheme": () => "Negotiate",
};

function answerForToken(call, manner, offersLogin) {
  const { request, response } = call;
  const [, code] = /^(?:post|redirect)-(\d+)/.exec(manner) ?? [];
  if (manner === "web-page") return webPage(call);
  if (manner.startsWith("post") && request.method === "POST") return status(Number(code))(call);
  if (manner.startsWith("redirect"))
    return redirect(Number(code), () => `${call.origin("storage.test")}/token/${call.repository}/usual`)(call);
  const token = offersLogin ? PRIVATE_TOKEN : PUBLIC_TOKEN;
  const expires_in = manner === "text-lifetime" ? "300" : 300;
  response.end(JSON.stringify({ token, expires_in, ...(manner !== "old-name" && { access_token: token }) }));
}

/**
 * Registries that misbehave as each repository says, over HTTP and HTTPS. A repository has, by host name,
 * `{gate, quirk, stages}`. `strays` lists each arrival of the login, or of its token, in clear or at the storage.
 */
export async function startUnrulyRegistry(site) {
  const repositories = new Map();
  const [requests, strays] = [[], []];
  const ports = {};
  const whole = {};

  const answer = async (scheme, request, response) => {
    const url = new URL(request.url, `${scheme}://${request.headers.host}`);
    const [, root, repository, kind, reference] = url.pathname.split("/");
    const { authorization = "", "user-agent": agent, range } = request.headers;
    const form = new URLSearchParams(await text(request));
    const offersLogin = authorization === BASIC || form.get("password") === UNRULY_LOGIN.password;
    const seen = { repository, agent, method: request.method, url, range, from: request.socket.remoteAddress };
    requests.push(seen);
    const isSecret = offersLogin || authorization.includes(PRIVATE_TOKEN);
    if (isSecret && (scheme === "http" || url.hostname === "storage.test")) strays.push(seen);

    const origin = (name, other = scheme) => `${other}://${name}:${ports[other]}`;
    const { image, hosts } = repositories.get(repository) ?? {};
    const call = { request, response, url, origin, repository, object: image?.objects.get(reference) };
    if (whole[url.hostname]) return QUIRKS[whole[url.hostname]](call);
    if (root === "portal") return webPage(call);
    if (root === "token") return answerForToken(call, kind, offersLogin);
    if (url.pathname === "/v2/") return status(200, { "docker-distribution-api-version": "registry/2.0" })(call);
    if (!call.object || (kind === "blobs") !== ["config", "layer"].includes(call.object.stage))
      return status(404)(call);
    if (url.searchParams.has("open")) return send(call);
    const wanted = { token: "token", login: "basic" }[url.searchParams.get("wants")];
    const { gate = wanted ?? "open", quirk = "none", stages = STAGES } = hosts[url.hostname] ?? {};
    const challenge = GATES[gate](call);
    const admitted = ["basic", "token, and then the login itself"].includes(gate)
      ? authorization === BASIC
      : authorization.startsWith("Bearer token-for-");
    if (challenge && !admitted) return status(401, { "www-authenticate": challenge })(call);
    return QUIRKS[stages.includes(call.object.stage) ? quirk : "none"](call);
  };

  const authority = await createAuthority(await site.tempDir("ca"));
  const pair = await authority.issue(HOSTS);
  const tls = { cert: readFileSync(pair.cert), key: readFileSync(pair.key) };
  const listeners = [];
  for (const [scheme, server] of Object.entries({ http: createServer(), https: createTlsServer(tls) })) {
    server.on("request", (request, response) => answer(scheme, request, response));
    listeners.push(await site.listen(server));
    ports[scheme] = listeners.at(-1).port;
  }

  return {
    requests,
    strays,
    /** By host name: a quirk that answers every request, whatever it is for. */
    whole,
    ports,
    ca: readFileSync(authority.cert, "utf8"),
    close: () => Promise.all(listeners.map(({ close }) => close())),
    /** Gives the digest of the image, which has the tag `1`. */
    async add(repository, hosts = {}, shape = {}) {
      const image = await buildImage(shape);
      repositories.set(repository, { image, hosts });
      return image.digest;
    },
    /** Plan fields that send the pulls of `app.test` to the two mirrors, and nowhere else. */
    fields({ secure = false } = {}) {
      const mirrors = HOSTS.slice(0, 2).map((name) => `${name}:${ports[secure ? "https" : "http"]}`);
      const entry = { address: site.address, ...(secure ? { ca: this.ca, ...UNRULY_LOGIN } : { plainHTTP: true }) };
      const registries = Object.fromEntries(mirrors.map((name) => [name, entry]));
      return { offline: true, registries, mirrors: { "app.test": mirrors } };
    },
  };
}
