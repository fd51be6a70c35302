import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { KkError, messageOf, toKkError } from "../../shared/errors.ts";
import { packageFile } from "../../shared/product.ts";
import { printable } from "../../shared/terminal.ts";
import { Admission } from "./admission.ts";
import { feedFleet, feedRun, type Listener, type Reader } from "./feeds.ts";
import type { Ending } from "./model.ts";

/** Connects to the coordinator. Each stream does so anew, so a page that retries finds a coordinator that has moved. */
export type Connect = (work: (reader: Reader) => Promise<void>) => Promise<void>;

export interface DashboardOptions {
  readonly port: number;
  readonly connect: Connect;
  /** Tells a browser that is refused how to get a new link. */
  readonly linkRemedy: string;
}

export interface Dashboard {
  /** A link that works once. Its key is in the fragment, which a browser never sends or logs as a referrer. */
  newLink(): string;
  close(): void;
}

const ASSETS = new Map([
  ["/", { file: "index.html", type: "text/html; charset=utf-8" }],
  ["/app.js", { file: "app.js", type: "text/javascript; charset=utf-8" }],
  ["/style.css", { file: "style.css", type: "text/css; charset=utf-8" }],
  ["/icon.svg", { file: "icon.svg", type: "image/svg+xml" }],
]);

const HEADERS = {
  "content-security-policy": [
    "default-src 'none'",
    ...["script", "style", "img", "connect"].map((kind) => `${kind}-src 'self'`),
    ...["base-uri", "form-action", "frame-ancestors", "trusted-types"].map((name) => `${name} 'none'`),
    "require-trusted-types-for 'script'",
  ].join("; "),
  "cache-control": "no-store",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "referrer-policy": "no-referrer",
  "x-content-type-options": "nosniff",
};

/** The hosts that a request may name, on any port so that an SSH tunnel works. Other names suggest DNS rebinding. */
const OWN_HOST = /^(127\.0\.0\.1|localhost)(:\d+)?$/;

export async function serveDashboard(options: DashboardOptions): Promise<Dashboard> {
  const { port } = options;
  const admission = new Admission();
  const server = createServer((request, response) => {
    response.setHeaders(new Headers(HEADERS));
    answer(request, response, admission, options).catch((caught: unknown) => reply(response, 500, messageOf(caught)));
  });
  await once(server.listen(port, "127.0.0.1"), "listening").catch((caught: unknown) => {
    const message = `cannot listen on 127.0.0.1:${port}: ${messageOf(caught)}`;
    throw new KkError({ code: "usage", message, remedy: "Choose another --port, or leave it out." });
  });
  const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    newLink: () => `${origin}/#key=${admission.newKey()}`,
    close: () => server.close().closeAllConnections(),
  };
}

async function answer(
  { method, url = "", headers }: IncomingMessage,
  response: ServerResponse,
  admission: Admission,
  { connect, linkRemedy }: DashboardOptions,
): Promise<void> {
  const { host = "", origin = `http://${host}`, authorization = "" } = headers;
  if (!OWN_HOST.test(host) || origin !== `http://${host}`) return reply(response, 403, "Use the link that kkctl gave.");
  // The session is not in a cookie, which the browser would also send to every other port of this machine.
  const bearer = authorization.replace(/^Bearer /, "");
  if (method === "POST" && url === "/api/session") {
    const session = admission.redeem(bearer);
    return reply(response, session ? 200 : 401, session ?? `This link has been used, or is too old. ${linkRemedy}`);
  }
  if (method !== "GET") return reply(response, 405, "The dashboard is read-only.");
  const asset = ASSETS.get(url);
  if (asset) return reply(response, 200, await readFile(packageFile(`dist/ui/${asset.file}`)), asset.type);
  if (!admission.admits(bearer)) return reply(response, 401, `This browser is not signed in. ${linkRemedy}`);

  if (url === "/api/fleet") return stream(response, false, (to) => connect((reader) => feedFleet(reader, to)));
  const id = /^\/api\/runs\/([\w-]+)$/.exec(url)?.[1];
  if (id) return stream(response, true, (to) => connect((reader) => feedRun(reader, id, to)));
  reply(response, 404, "There is no such page or run.");
}

function reply(response: ServerResponse, status: number, body: string | Buffer, type = "text/plain"): void {
  if (response.headersSent) response.destroy();
  else response.writeHead(status, { "content-type": type }).end(body);
}

async function stream(
  response: ServerResponse,
  finite: boolean,
  feed: (listener: Listener<object>) => Promise<void>,
): Promise<void> {
  const over = new AbortController();
  const { signal } = over;
  response.once("close", () => over.abort());
  response.writeHead(200, { "content-type": "application/x-ndjson" });
  const send = async (message: object): Promise<void> => {
    signal.throwIfAborted();
    if (!response.write(lineOf(message))) await once(response, "drain", { signal });
  };
  const end: Ending["end"] = await feed({ send, signal }).then(
    () => ({ final: finite }),
    (caught: unknown) => {
      const { code, message } = toKkError(caught);
      return { final: code === "not-found" || code === "not-allowed", error: message };
    },
  );
  over.abort();
  response.end(lineOf({ end }));
}

/** A message as a line of JSON, with the characters that the CLI would not print made visible for a browser too. */
function lineOf(message: object): string {
  return `${JSON.stringify(message, (_, value: unknown) => (typeof value === "string" ? printable(value) : value))}\n`;
}
