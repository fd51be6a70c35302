import type { KubernetesSpec } from "../schema/kubernetes.ts";

/** Whether the API servers keep an audit log. `hardening` turns that on, unless the plan says otherwise. */
export function keepsAuditLog({ audit, hardening }: KubernetesSpec): boolean {
  return audit?.enabled ?? hardening !== undefined;
}

/** Whether Secrets are encrypted at rest. `hardening` turns that on, unless the plan says otherwise. */
export function encryptsSecrets({ encryption, hardening }: KubernetesSpec): boolean {
  return encryption?.enabled ?? hardening !== undefined;
}

/** The fields under `kubernetes` with which this plan hardens its cluster. */
export function hardeningFields({ audit, oidc, encryption, hardening }: KubernetesSpec): string[] {
  const given = { audit: audit?.enabled, oidc, encryption: encryption?.enabled, hardening };
  return Object.entries(given).flatMap(([field, value]) => (value ? [field] : []));
}
