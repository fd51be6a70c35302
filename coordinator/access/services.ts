import { KkError } from "../../shared/errors.ts";
import { type Authority, signRequest } from "../../shared/tls/issue.ts";
import { isDnsName } from "../../shared/values/host.ts";
import type { Tunnels } from "../agents/tunnels.ts";
import type { Services } from "../runs/services.ts";
import { isKey } from "../store/records.ts";

/** Where nodes join by token. */
export interface JoinOptions {
  /** `HOST:PORT` of this replica's listener. */
  readonly listen: string;
  /** `HOST:PORT` at which nodes reach each replica's listener. */
  readonly addresses: readonly string[];
}

/** What the calls about certificates, agents and backups work with. */
export interface AccessServices extends Services {
  readonly ca: Authority;
  readonly stateKey: Uint8Array;
  readonly tunnels: Tunnels;
  readonly certificateLifetimeMs: number;
  readonly join?: JoinOptions;
}

export const DEFAULT_CERTIFICATE_LIFETIME_MS = 365 * 86_400_000;

export function checkNodeName(plan: string, name: string): void {
  if (isKey(plan) && isDnsName(name)) return;
  const message = `${JSON.stringify(`${plan}/${name}`)} does not name a node of a plan`;
  throw new KkError({ code: "usage", message, remedy: "Give both names as the plan has them." });
}

export function signNode(
  { ca, certificateLifetimeMs: lifetimeMs }: AccessServices,
  csrPem: string,
  { id, plan, name }: { readonly id: string; readonly plan: string; readonly name: string },
): Promise<string> {
  checkNodeName(plan, name);
  return signRequest(ca, csrPem, { role: "node", name: id }, { label: `${plan}/${name}`, lifetimeMs });
}
