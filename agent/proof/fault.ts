import type { Cause, Fault } from "../../shared/registry/causes.ts";

/** What a fault means for the rest of the probe. */
export interface Traits {
  /** Whether containerd stops at it, and does not go on to the next host. */
  readonly endsPull?: boolean;
  /** containerd may take the same answer otherwise. */
  readonly odd?: boolean;
  /** The host took the request and said nothing. */
  readonly silent?: boolean;
  /** The host closed the connection in place of an answer. */
  readonly hungUp?: boolean;
  /** The HTTP status of the answer, if there was one. */
  readonly status?: number;
  readonly retryAfterMs?: number;
  /** It was the token service that answered. */
  readonly fromTokenService?: boolean;
  /** The host asked for a token, or for another one. */
  readonly takesTokens?: boolean;
}

/** The error that ends what a probe was asking of a host. */
export class ProbeFault extends Error {
  readonly fault: Fault & Traits;

  constructor(cause: Cause, detail: string, traits: Traits = {}) {
    super(detail);
    this.fault = { ...traits, cause, detail };
  }

  with(traits: Traits): ProbeFault {
    return new ProbeFault(this.fault.cause, this.fault.detail, { ...this.fault, ...traits });
  }
}

/** The fault of an answer that containerd accepts at first, and then cannot use. */
export function unusable(detail: string): ProbeFault {
  return new ProbeFault("registry-bad-answer", detail, { endsPull: true, odd: true });
}

/** Gives a caught fault as a value. It rethrows anything else, which is not the host's doing. */
export function asFault(caught: unknown): ProbeFault {
  if (caught instanceof ProbeFault) return caught;
  throw caught;
}
