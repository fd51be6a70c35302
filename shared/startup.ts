import { setDefaultAutoSelectFamilyAttemptTimeout } from "node:net";

/** Go's least time for one address. It covers a lost first packet on a slow line. */
const ATTEMPT_MS = 2000;

/**
 * Holds for every connection of this process. Where a name has several addresses, Node.js abandons each but the last
 * after 250 ms, and the last is often one of IPv6 that has no route.
 */
export function allowSlowConnections(): void {
  setDefaultAutoSelectFamilyAttemptTimeout(ATTEMPT_MS);
}

/** With one of these variables set, the YAML library prints every token that it reads, and so a plan's secrets. */
export function stopYamlTracing(): void {
  delete process.env.LOG_TOKENS;
  delete process.env.LOG_STREAM;
}
