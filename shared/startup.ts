import { setDefaultAutoSelectFamilyAttemptTimeout } from "node:net";

/** How long to try each address of a name. It is Go's least time, and covers a lost first packet on a slow line. */
const ATTEMPT_MS = 2000;

/**
 * Gives every connection of this process more time for each address of a name. Node.js abandons each but the last after
 * 250 ms, and the last is often one of IPv6 that has no route.
 */
export function allowSlowConnections(): void {
  setDefaultAutoSelectFamilyAttemptTimeout(ATTEMPT_MS);
}

/** Unsets the variables with which the YAML library prints every token that it reads, and so a plan's secrets. */
export function stopYamlTracing(): void {
  delete process.env.LOG_TOKENS;
  delete process.env.LOG_STREAM;
}
