import type { PeerCertificate } from "node:tls";
import { KkError } from "../errors.ts";

const ROLES = ["admin", "viewer", "coordinator", "node"] as const;
export type IdentityRole = (typeof ROLES)[number];

/** Whom a certificate speaks for. The name is a person's, a replica's, or the id that the coordinator gave a node. */
export interface Identity {
  readonly role: IdentityRole;
  readonly name: string;
}

const NAME = /^[\w.@-]{1,128}$/;

/** Every server's certificate has this name, for tools such as grpcurl that check one. kkctl checks the identity. */
export const SERVER_NAME = "kkctl";

/** The URI by which a certificate carries its identity. */
export function identityUri({ role, name }: Identity): string {
  if (NAME.test(name)) return `kkctl://${role}/${name}`;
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
  const name = match?.[2] ?? "";
  return role && NAME.test(name) ? { role, name } : undefined;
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
  return identity ? `${identity.role} ${identity.name}` : "nobody that kkctl knows";
}
