import { create } from "@bufbuild/protobuf";
import { memoised } from "../../shared/collections.ts";
import { type ImageDigests, type ProbeAttempt, ProbeAttemptSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import { apiRootOf } from "../../shared/registry/model.ts";
import { asFault, type ProbeFault } from "./fault.ts";
import type { Session } from "./session.ts";

/** How long a mirror may be silent before the later ones are asked too, so that their time-outs do not add up. */
const HEAD_START_MS = 500;

/** The route has failed. What each host did is in its `attempts`. */
class NotServed extends Error {}

/** The hosts of one pull, and what each has done. Each part of an image is sought from the first host again. */
export class Route {
  readonly hosts: readonly Session[];
  /** Some answer was one that containerd may take otherwise. */
  odd = false;
  readonly #faults = new Map<Session, ProbeFault>();
  #furthest = 0;
  #hasFailed = false;

  constructor(hosts: readonly Session[]) {
    this.hosts = hosts;
  }

  /**
   * Finds the first of `among` for which `ask` succeeds. The last may be an upstream, and is asked only if a pull
   * would.
   */
  async first<Answer>(
    ask: (host: Session) => Promise<Answer>,
    { among = this.hosts, sideBySide = false } = {},
  ): Promise<[Session, Answer]> {
    const answers = new Map<Session, Promise<Answer>>();
    const once = (host: Session): Promise<Answer> => memoised(answers, host, () => ask(host));
    const faults = new Map<Session, ProbeFault>();
    for (const host of among) {
      const timer =
        sideBySide && setTimeout(() => void Promise.allSettled(among.slice(0, -1).map(once)), HEAD_START_MS);
      try {
        const answer = await once(host);
        if (!this.#hasFailed) this.#furthest = Math.max(this.#furthest, this.hosts.indexOf(host));
        return [host, answer];
      } catch (caught) {
        const failure = asFault(caught);
        if (failure.fault.endsPull) throw this.fail(host, failure);
        faults.set(host, failure);
        this.#note(host, failure);
      } finally {
        if (timer) clearTimeout(timer);
      }
    }
    throw this.#end(faults);
  }

  /** Ends the pull at this host. */
  fail(host: Session, failure: ProbeFault): Error {
    return this.#end(new Map([[host, failure.with({ endsPull: true })]]));
  }

  /** Runs the pull. Only if it works is the last attempt one with no cause. */
  async attempts(pull: () => Promise<ImageDigests | undefined>): Promise<ProbeAttempt[]> {
    const digests = await pull().catch((caught: unknown) => {
      if (caught instanceof NotServed) return undefined;
      throw caught;
    });
    const ender = this.hosts.findIndex((host) => this.#faults.get(host)?.fault.endsPull);
    const last = this.#hasFailed ? (ender < 0 ? this.hosts.length : ender) : this.#furthest;
    return this.hosts.slice(0, last + 1).flatMap((host, index) => {
      const url = apiRootOf(host.endpoint);
      if (!this.#hasFailed && index === last) return [create(ProbeAttemptSchema, { url, digests })];
      const { cause, detail, endsPull } = this.#faults.get(host)?.fault ?? {};
      return cause ? [create(ProbeAttemptSchema, { url, cause, detail, endsPull })] : [];
    });
  }

  /** Whether the host with this API root failed by closing the connection. */
  hungUpAt(url: string): boolean {
    return [...this.#faults].some(([{ endpoint }, { fault }]) => fault.hungUp && apiRootOf(endpoint) === url);
  }

  #note(host: Session, failure: ProbeFault): void {
    this.odd ||= failure.fault.odd === true;
    if (!this.#hasFailed && !this.#faults.has(host)) this.#faults.set(host, failure);
  }

  /** Layers are read side by side, and only the first failure counts. */
  #end(faults: ReadonlyMap<Session, ProbeFault>): Error {
    for (const [host, failure] of this.#hasFailed ? [] : faults) {
      this.odd ||= failure.fault.odd === true;
      this.#faults.set(host, failure);
    }
    this.#hasFailed = true;
    return new NotServed();
  }
}
