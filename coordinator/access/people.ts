import type { PeerCertificate } from "node:tls";
import { KkError } from "../../shared/errors.ts";
import { type IssueCredentialsRequest, RevokedNamesSchema } from "../../shared/gen/kkctl/v1/access_pb.ts";
import { type Identity, type IdentityRole, identityUri, requireRole } from "../../shared/tls/identity.ts";
import { signRequest } from "../../shared/tls/issue.ts";
import type { Records } from "../store/records.ts";
import type { AccessServices } from "./services.ts";

const KEY = "people";

export const PEOPLE = ["admin", "planner", "viewer"] as const;

/** Authenticates a caller of the API. It throws unless the caller has one of the roles and is not revoked. */
export async function admitPerson(
  services: AccessServices,
  certificate: PeerCertificate | undefined,
  ...roles: IdentityRole[]
): Promise<Identity> {
  const identity = requireRole(certificate, ...roles);
  if (!(await isRevoked(services, identity.name))) return identity;
  const message = `the credentials of ${identity.name} were revoked`;
  throw new KkError({ code: "not-allowed", message, remedy: "Ask an admin for new ones." });
}

export async function issueToPerson(services: AccessServices, request: IssueCredentialsRequest): Promise<string> {
  const { name, csrPem, lifetimeSeconds } = request;
  const role = PEOPLE.find((known) => known === request.role);
  if (!role || lifetimeSeconds === 0) {
    const remedy = "Ask for admin, planner or viewer credentials that last a second or more.";
    throw new KkError({ code: "usage", message: "such credentials cannot be issued", remedy });
  }
  if (await isRevoked(services, name)) {
    const remedy = `Choose another, such as ${name}-2.`;
    throw new KkError({ code: "usage", message: `the name ${name} was revoked, and stays so`, remedy });
  }
  const plans = request.plans.length > 0 ? request.plans : undefined;
  return signRequest(services.ca, csrPem, { role, name, plans }, { lifetimeMs: lifetimeSeconds * 1000 });
}

export async function revokePerson(services: AccessServices, name: string, caller: Identity): Promise<void> {
  identityUri({ role: "viewer", name });
  // An embedded coordinator's admin is named `local`, and would be locked out once a backup was restored there.
  if (name === caller.name || name === "local") {
    const message = `revoking ${name} would lock ${name === "local" ? "an embedded coordinator's admin" : "you"} out`;
    throw new KkError({ code: "change-refused", message, remedy: "Revoke it with another admin's credentials." });
  }
  await revoked(services).update(KEY, (stored) =>
    stored.names.includes(name) ? undefined : { ...stored, names: [...stored.names, name] },
  );
}

async function isRevoked(services: AccessServices, name: string): Promise<boolean> {
  return (await revoked(services).get(KEY)).names.includes(name);
}

function revoked({ store }: AccessServices): Records<typeof RevokedNamesSchema> {
  return store.records("revoked", RevokedNamesSchema);
}
