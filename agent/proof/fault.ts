import type { Cause, Fault } from "../../shared/registry/causes.ts";

export interface Traits {
  /** containerd does not go on from it to the next host. */
  readonly endsPull?: boolean;
  /** containerd may take the same answer otherwise. */
  readonly odd?: boolean;
  /** The host took the request and said nothing. */
  readonly silent?: boolean;
  /** The host closed the connection in place of an answer. */
  readonly hungUp?: boolean;
  /** Of the answer, if there was one. */
  readonly status?: number;
  readonly retryAfterMs?: number;
  /** It was the token service that answered. */
  readonly fromTokenService?: boolean;
  /** The host asked for a token, or for another one. */
  readonly takesTokens?: boolean;
}

/** Ends what a probe was asking of a host. */
export class Faulty extends Error {
  readonly fault: Fault & Traits;

  constructor(cause: Cause, detail: string, traits: Traits = {}) {
    super(detail);
    this.fault = { ...traits, cause, detail };
  }

  with(traits: Traits): Faulty {
    return new Faulty(this.fault.cause, this.fault.detail, { ...this.fault, ...traits });
  }
}

/** For an answer that containerd accepts at first, and cannot use. */
export function unusable(detail: string): Faulty {
  return new Faulty("registry-bad-answer", detail, { endsPull: true, odd: true });
}

/** Gives a fault as a value. Anything else is not the host's doing. */
export function asFault(caught: unknown): Faulty {
  if (caught instanceof Faulty) return caught;
  throw caught;
}
