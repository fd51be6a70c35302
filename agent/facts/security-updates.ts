import { setTimeout as sleep } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { type SecurityUpdates, SecurityUpdatesSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { expandGlob, type ReadHost } from "../host/host.ts";
import type { Updater } from "../resources/packages/manager.ts";
import { updaterOf } from "../resources/packages/patch.ts";

const ANSWER_WAIT_MS = 10_000;
const TOOL_TIMEOUT_MS = 120_000;
/** A package manager that failed, as when another held its lock, is not asked again sooner. */
const RETRY_MS = 60_000;

interface Answer {
  /** When the lists and the packages had last changed. */
  readonly stamp: string;
  readonly packages: Promise<string[] | undefined>;
  expires: number;
}

/** Finds the node's pending security updates. That takes seconds, so it asks only after lists or packages change. */
export class SecurityUpdateWatch {
  readonly #host: ReadHost;
  #answer?: Answer;

  constructor(host: ReadHost) {
    this.#host = host;
  }

  /** Gives undefined if they are not known. Unless the node `isQuiet`, it starts no package manager. */
  async look({ isQuiet }: { readonly isQuiet: boolean }): Promise<SecurityUpdates | undefined> {
    const updater = await updaterOf(this.#host);
    if (!updater || (await updater.securityLists(this.#host)).length === 0) return undefined;
    const { marks } = updater;
    const [refreshed, installed] = await Promise.all([this.#newest(marks.refreshed), this.#newest(marks.installed)]);
    const stamp = `${refreshed} ${installed}`;
    if (this.#answer?.stamp !== stamp || this.#answer.expires < performance.now()) {
      if (!isQuiet) return undefined;
      this.#answer = this.#ask(updater, stamp);
    }
    const packages = await Promise.race([this.#answer.packages, sleep(ANSWER_WAIT_MS, undefined, { ref: false })]);
    return packages && create(SecurityUpdatesSchema, { packages, listsUnixMs: BigInt(Math.floor(refreshed)) });
  }

  #ask(updater: Updater, stamp: string): Answer {
    const ask = (): Promise<string[]> =>
      updater.vulnerable({ host: this.#host, signal: AbortSignal.timeout(TOOL_TIMEOUT_MS), lockWaitMs: 0, log() {} });
    const failed = (): undefined => {
      answer.expires = performance.now() + RETRY_MS;
    };
    const packages = Promise.resolve(this.#answer?.packages).then(ask).catch(failed);
    const answer: Answer = { stamp, packages, expires: Number.POSITIVE_INFINITY };
    return answer;
  }

  async #newest(patterns: readonly string[]): Promise<number> {
    const paths = await Promise.all(patterns.map((pattern) => expandGlob(this.#host, pattern)));
    const files = await Promise.all(paths.flat().map((path) => this.#host.stat(path)));
    return Math.max(0, ...files.map((file) => file?.ctimeMs ?? 0));
  }
}
