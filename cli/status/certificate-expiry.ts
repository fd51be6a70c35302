import { problem } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeStatus } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";

const WARN_DAYS = 30;

export function daysUntil(unixMs: bigint): number {
  return Math.floor((Number(unixMs) - Date.now()) / 86_400_000);
}

/** When the first of the node's certificates expires. */
export function earliestExpiry({ facts }: NodeStatus): bigint | undefined {
  return Object.values(facts?.kubernetes?.certificateExpiries ?? {}).sort((a, b) => Number(a - b))[0];
}

export function expiryProblems({ name, facts }: NodeStatus): Problem[] {
  return Object.entries(facts?.kubernetes?.certificateExpiries ?? {})
    .map(([path, expiry]) => ({ path, days: daysUntil(expiry) }))
    .filter(({ days }) => days < WARN_DAYS)
    .map(({ path, days }) =>
      problem({
        code: "certificate-expiring",
        message: days < 0 ? `${path} has expired, or cannot be read` : `${path} expires in ${days} days`,
        remedy: remedyFor(path),
        nodes: [name],
        warning: days >= 0,
      }),
    );
}

function remedyFor(path: string): string {
  if (/[/-]ca\.crt$/.test(path)) return "kkctl does not renew a CA. Rotate it by hand, or build a new cluster.";
  if (path.includes("kubelet-client-current")) return "The kubelet renews this itself: see `journalctl -u kubelet`.";
  return "Run `kkctl certs renew`.";
}
