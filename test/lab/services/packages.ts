import { createServer } from "node:http";
import { aptRepository, rpmRepository } from "../cache/packages.ts";
import type { Listener } from "../sockets.ts";
import { OPERATOR_ADDRESS } from "../versions.ts";
import { sendFile } from "./files.ts";
import type { ServiceSite } from "./site.ts";

const PORT = 3142;
export const PACKAGES_URL = `http://${OPERATOR_ADDRESS}:${PORT}`;

/** Serves the repositories that every host's apt and dnf point at. */
export async function servePackages(lab: ServiceSite): Promise<Listener> {
  const folders: Record<string, string> = { apt: await aptRepository(), rpm: await rpmRepository() };
  const server = createServer((request, response) => {
    const [, kind = "", path] = /^\/(apt|rpm)(\/.*)$/.exec(request.url ?? "") ?? [];
    const folder = folders[kind];
    request.url = path;
    if (folder) void sendFile(folder, request, response);
    else response.writeHead(404).end();
  });
  return lab.listen(server, PORT);
}
