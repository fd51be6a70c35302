import { KkError, messageOf } from "../../shared/errors.ts";
import { poll } from "../../shared/poll.ts";

/** What a wait is for, and how long it may take. */
export interface Wait {
  /** What is waited for, such as `the node to be Ready`. */
  readonly what: string;
  readonly remedy: string;
  readonly seconds: number;
  readonly signal: AbortSignal;
  readonly log?: (line: string) => void;
}

/**
 * Asks until `whyNot` gives no reason. An error counts as a reason, as the API comes and goes while it restarts. A
 * reason from `fatalReason` ends the wait at once.
 */
export async function waitUntil(
  { what, remedy, seconds, signal, log }: Wait,
  whyNot: () => Promise<string | undefined>,
  fatalReason?: () => Promise<string | undefined>,
): Promise<void> {
  let last: string | undefined;
  for await (const _ of poll({ intervalMs: 100, maxIntervalMs: 500, timeoutMs: seconds * 1000, signal })) {
    const reason = await whyNot().catch(messageOf);
    signal.throwIfAborted();
    if (reason === undefined) return;
    if (reason !== last) log?.(`waiting for ${what}: ${reason}`);
    last = reason;
    const verdict = await fatalReason?.();
    if (verdict) throw new KkError({ code: "cluster-not-ready", message: verdict, remedy });
  }
  throw new KkError({ code: "cluster-not-ready", message: `waited ${seconds} s for ${what}: ${last}`, remedy });
}
