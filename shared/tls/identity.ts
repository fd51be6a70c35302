import type { PeerCertificate } from "node:tls";
import { KkError } from "../errors.ts";

const ROLES = ["admin", "planner", "viewer", "coordinator", "node"] as const;
export type IdentityRole = (typeof ROLES)[number];

/** Whom a certificate speaks for. The name is a person's, a replica's, or the id that the coordinator gave a node. */
export interface Identity {
  readonly role: IdentityRole;
  readonly name: string;
  /** The only plans that a person may see or act on. Without it, they may any. */
  readonly plans?: readonly string[];
}

const NAME = /^[\w.@-]{1,128}$/;
const PLAN = /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/;
/** A release that knows no limits takes this for part of the name, and so refuses the certificate. */
const PLANS_PATH = "/plans/";

/** Every server's certificate has this name, for tools such as grpcurl that check one. kkctl checks the identity. */
export const SERVER_NAME = "kkctl";

/** The URI by which a certificate carries its identity. */
export function identityUri({ role, name, plans }: Identity): string {
  const wrong = plans?.find((plan) => !PLAN.test(plan));
  if (wrong !== undefined) {
    const remedy = "Give the plan's metadata.name, and not its file.";
    throw new KkError({ code: "usage", message: `${JSON.stringify(wrong)} cannot be a plan's name`, remedy });
  }
  if (NAME.test(name)) return `kkctl://${role}/${name}${plans ? PLANS_PATH + plans.join("+") : ""}`;
  throw new KkError({
    code: "usage",
    message: `${JSON.stringify(name)} cannot be a certificate's name`,
    remedy: "Use up to 128 letters, digits, and . _ - or @.",
  });
}

/** The identity in a certificate, or undefined unless it has exactly one. TLS has checked the chain by then. */
export function identityOf(certificate: Pick<PeerCertificate, "subjectaltname"> | undefined): Identity | undefined {
  const uris = (certificate?.subjectaltname ?? "").split(", ").filter((entry) => entry.startsWith("URI:"));
  const match = uris.length === 1 ? /^URI:kkctl:\/\/(\w+)\/(.+)$/.exec(uris[0] ?? "") : null;
  const role = ROLES.find((known) => known === match?.[1]);
  const [name = "", limit, ...rest] = (match?.[2] ?? "").split(PLANS_PATH);
  if (!role || !NAME.test(name) || rest.length > 0) return undefined;
  const plans = limit?.split("+");
  if (!plans) return { role, name };
  return plans.every((plan) => PLAN.test(plan)) ? { role, name, plans } : undefined;
}

export function mayUsePlan({ plans }: Identity, plan: string): boolean {
  return plans?.includes(plan) ?? true;
}

/** The caller's identity, for a server's guard. It throws `not-allowed` unless the caller has one of these roles. */
export function requireRole(certificate: PeerCertificate | undefined, ...roles: IdentityRole[]): Identity {
  const identity = identityOf(certificate);
  if (identity && roles.includes(identity.role)) return identity;
  throw new KkError({
    code: "not-allowed",
    message: `this call is for ${roles.join(" or ")} certificates, and the caller is ${describeIdentity(identity)}`,
    remedy: `Call with ${roles.join(" or ")} credentials.`,
  });
}

export function describeIdentity(identity: Identity | undefined): string {
  if (!identity) return "nobody that kkctl knows";
  return `${identity.role} ${identity.name}${identity.plans ? ` (only ${identity.plans.join(", ")})` : ""}`;
}
