import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import { type Content, digestOf, hexOf, type Measured } from "../../../shared/blobs/digest.ts";
import { toKkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { LoadedPlan } from "../../plan-files/read-plan.ts";
import type { Session } from "../../session.ts";
import { DOWNLOADS_FOLDER, type Entry, type Manifest, staysInside } from "../format/manifest.ts";
import type { Downloads } from "./downloads.ts";

/** What the parts of an export share. */
export interface Gathering {
  readonly loaded: LoadedPlan;
  readonly session: Session;
  readonly contents: Contents;
  readonly downloads: Downloads;
}

interface AddOptions {
  readonly key?: string;
  readonly executable?: boolean;
  /** Puts the entry in the archive even if the base bundle has it, as the bundle cannot be read without it. */
  readonly always?: boolean;
}

/** What an export has gathered so far, and all that went wrong on the way. */
export class Contents {
  readonly problems: Problem[] = [];
  readonly #session: Session;
  readonly #inBase: ReadonlySet<string>;
  readonly #entries = new Map<string, Entry>();
  readonly #outsideCache = new Map<string, LocalBlob>();

  constructor(session: Session, base: Manifest | undefined) {
    this.#session = session;
    this.#inBase = new Set(base?.entries.map(({ digest }) => digest));
  }

  get entries(): Entry[] {
    return [...this.#entries.values()].sort((a, b) => (a.path < b.path ? -1 : 1));
  }

  readonly needs = ({ digest }: Pick<Measured, "digest">): boolean => !this.#inBase.has(digest);

  /** Adds an entry. A blob that has no `open` must be in the cache. */
  add(path: string, blob: Measured | LocalBlob, { key, executable, always }: AddOptions = {}): void {
    const { digest, size } = blob;
    const carried = always || this.needs(blob) || (this.#entries.has(path) && !this.#entries.get(path)?.inBase);
    this.#entries.set(path, { path, key, digest, size, executable, inBase: carried ? undefined : true });
    if ("open" in blob) this.#outsideCache.set(digest, blob);
  }

  addDownload(key: string, blob: LocalBlob): void {
    // The key of a manifest's URL need not be a path.
    if (staysInside(key)) this.add(DOWNLOADS_FOLDER + key, blob);
    else this.add(DOWNLOADS_FOLDER + hexOf(digestOf(key)), blob, { key });
  }

  readonly open = ({ digest }: Entry): Content =>
    this.#outsideCache.get(digest)?.open() ?? this.#session.store.read(digest);

  readonly isChecked = ({ digest }: Entry): boolean =>
    !this.#outsideCache.has(digest) && this.#session.arrived.has(digest);

  /** Runs `work`, and records its failure so that the export can go on. Only a failing local disk stops the export. */
  async attempt<Result>(work: () => Promise<Result>): Promise<Result | undefined> {
    try {
      return await work();
    } catch (caught) {
      if (this.#session.signal.aborted) return undefined;
      const error = toKkError(caught);
      this.problems.push(...error.problems);
      if (error.code === "disk-full" || error.code === "disk-failed") this.#session.stop(error);
      return undefined;
    }
  }
}
