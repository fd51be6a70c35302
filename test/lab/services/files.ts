import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { join, normalize } from "node:path";
import { pipeline } from "node:stream/promises";
import type { Listener } from "../sockets.ts";
import type { ServiceSite } from "./site.ts";

/** Answers a request with the file at the request's path under `folder`, or with 404. */
export async function sendFile(folder: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
  try {
    const file = join(folder, normalize(decodeURIComponent(new URL(request.url ?? "", "http://lab").pathname)));
    const info = await stat(file);
    if (!info.isFile()) throw new Error("not a file");
    response.writeHead(200, { "content-length": info.size });
    await pipeline(request.method === "HEAD" ? [] : createReadStream(file), response);
  } catch {
    if (!response.headersSent) response.writeHead(404).end();
  }
}

export interface FileServer extends Listener {
  url: string;
  /** Each request so far, as "GET /path". */
  requests: string[];
}

/** Serves a folder over plain HTTP, as for a plan's `downloads.baseURL`. */
export async function serveFolder(site: ServiceSite, folder: string, port = 0): Promise<FileServer> {
  const requests: string[] = [];
  const server = createServer((request, response) => {
    requests.push(`${request.method} ${request.url}`);
    void sendFile(folder, request, response);
  });
  const listener = await site.listen(server, port);
  return { ...listener, url: `http://${site.address}:${listener.port}`, requests };
}
