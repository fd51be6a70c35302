import { KkError } from "../../shared/errors.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import { basicLogin, type HttpRequest } from "../../shared/http/http-client.ts";
import { withRetries } from "../../shared/http/retry.ts";
import type { RegistryClient } from "../../shared/registry/client.ts";
import { originOf } from "../../shared/registry/model.ts";
import type { Session } from "../session.ts";

const DETECTION_ATTEMPTS = 4;

/** Creates missing projects if the registry is Harbor, which answers a push to a missing project with 401. */
export async function ensureHarborProjects(
  client: RegistryClient,
  repositories: readonly string[],
  { isPublic, session }: { readonly isPublic: boolean; readonly session: Session },
): Promise<void> {
  const { username, password, authority } = client.endpoint;
  const call = (path: string, request: HttpRequest, attempts?: number): Promise<{ status: number; text: string }> => {
    const attempt = async (): Promise<{ status: number; text: string }> => {
      const url = new URL(`${originOf(client.endpoint)}/api/v2.0/${path}`);
      const response = await client.http.send(url, { ...request, signal: session.signal });
      if (response.status >= 500 || response.status === 429) throw await response.failure();
      return { status: response.status, text: (await response.bytes(65_536)).toString().trim() };
    };
    return withRetries(attempt, { ...session.retries, attempts });
  };
  const ping = await call("ping", {}, DETECTION_ATTEMPTS).catch((caught: unknown) => {
    if (!(caught instanceof HttpFailure)) throw caught;
  });
  if (ping?.status !== 200 || !/^"?Pong"?$/.test(ping.text)) return;

  const headers: Record<string, string> = username ? { authorization: basicLogin(username, password) } : {};
  const refused: string[] = [];
  for (const project of new Set(repositories.map((repository) => repository.split("/")[0] ?? ""))) {
    // An account that may push but not list projects gets 401 or 403 here, and the push will tell.
    if ((await call(`projects?project_name=${project}`, { method: "HEAD", headers })).status !== 404) continue;
    const body = JSON.stringify({ project_name: project, metadata: { public: String(isPublic) } });
    const request = { method: "POST", headers: { ...headers, "content-type": "application/json" }, body };
    const { status } = await call("projects", request);
    if (status === 201) session.meter.note(`created the Harbor project ${project}`);
    else if (status !== 409) refused.push(`${project} (${status === 400 ? "not a name that it allows" : status})`);
  }
  if (refused.length === 0) return;
  throw new KkError({
    code: "push-failed",
    message: `Harbor at ${authority} lacks these projects and refused to create them: ${refused.join(", ")}`,
    remedy: "Create them, use an account that may, or map the images to projects that exist with images.rewrite.",
  });
}
