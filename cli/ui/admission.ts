import { createHash, randomBytes } from "node:crypto";

const KEY_LIFETIME_MS = 10 * 60_000;

/** One-time keys, and the sessions that they are traded for. Only digests are compared, so timing tells nothing. */
export class Admission {
  readonly #keys = new Map<string, number>();
  readonly #sessions = new Set<string>();

  newKey(): string {
    const key = newSecret();
    this.#keys.set(digestOf(key), Date.now() + KEY_LIFETIME_MS);
    return key;
  }

  /** Trades a key for a session, or gives undefined if the key is wrong, old or used. */
  redeem(key: string): string | undefined {
    const expires = this.#keys.get(digestOf(key)) ?? 0;
    this.#keys.delete(digestOf(key));
    if (expires < Date.now()) return undefined;
    const session = newSecret();
    this.#sessions.add(digestOf(session));
    return session;
  }

  admits(session: string): boolean {
    return this.#sessions.has(digestOf(session));
  }
}

function newSecret(): string {
  return randomBytes(24).toString("base64url");
}

function digestOf(secret: string): string {
  return createHash("sha256").update(secret).digest("hex");
}
