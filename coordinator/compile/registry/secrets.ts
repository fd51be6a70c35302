import type { Plan } from "../../plan/plan.ts";
import { registryModel } from "./model.ts";

/** Values to blank wherever a node's output is shown. */
export function registrySecrets(plan: Plan): string[] {
  const logins = [...registryModel(plan).hosts.values()].flatMap(({ endpoint }) => [
    endpoint.password,
    endpoint.identityToken,
    endpoint.clientKey,
    endpoint.password && Buffer.from(`${endpoint.username}:${endpoint.password}`).toString("base64"),
  ]);
  const proxies = [plan.spec.proxy?.http, plan.spec.proxy?.https].map((url) => url?.password ?? "");
  return [...new Set([...logins, ...proxies])].filter((secret) => secret !== "");
}
