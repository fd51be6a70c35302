import { once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

/**
 * A stand-in for Harbor, after the API of its version 2.10: projects, and 401 for a repository outside them. Images go
 * to the real registry on `registryPort`. Only `admin` may create projects.
 */
export async function startHarbor(registryPort: number) {
  const projects = new Map<string, { public: string }>([["library", { public: "true" }]]);
  const server = createServer(async (request, response) => {
    const url = new URL(request.url!, "http://harbor");
    const user = Buffer.from(request.headers.authorization?.slice(6) ?? "", "base64")
      .toString()
      .split(":")[0];
    const answer = (status: number, body = "") =>
      void response.writeHead(status, { "set-cookie": "sid=1", "www-authenticate": 'Basic realm="harbor"' }).end(body);
    if (request.headers.cookie) return answer(403, "CSRF token invalid");
    if (url.pathname === "/api/v2.0/ping") return answer(200, "Pong");
    if (!user) return answer(401);
    if (url.pathname === "/api/v2.0/projects" && request.method === "HEAD") {
      return answer(projects.has(url.searchParams.get("project_name")!) ? 200 : 404);
    }
    if (url.pathname === "/api/v2.0/projects" && request.method === "POST") {
      const { project_name: name, metadata } = JSON.parse(await text(request));
      if (user !== "admin") return answer(403);
      if (typeof metadata.public !== "string") return answer(422);
      if (projects.has(name)) return answer(409);
      projects.set(name, metadata);
      return answer(201);
    }
    const repository = /^\/v2\/(.+)\/(blobs|manifests)\//.exec(url.pathname)?.[1];
    if (repository && !repository.includes("/")) return answer(400);
    if (repository && !projects.has(repository.split("/")[0]!)) return answer(401);
    const { method, headers, url: path } = request;
    const onward = httpRequest({ host: "127.0.0.1", port: registryPort, method, headers, path }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode!, reply.headers)),
    );
    request.pipe(onward.on("error", () => response.destroy()));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { host: `127.0.0.1:${(server.address() as AddressInfo).port}`, projects, close: () => server.close() };
}
