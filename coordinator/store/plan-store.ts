import { createHash } from "node:crypto";
import { create, equals } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import { planFromInput } from "../../compile/load.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { memoised } from "../../shared/collections.ts";
import { KkError, problem } from "../../shared/errors.ts";
import { BundleContentsSchema } from "../../shared/gen/kkctl/v1/bundle_pb.ts";
import type { Membership, Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type PlanInput, PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import {
  type PlanRecord,
  type PlanRecordSchema,
  type Revision,
  RevisionSchema,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import { canonicalJson } from "../../shared/json.ts";
import { someOf } from "../../shared/words.ts";
import type { LargeRecords, Records } from "./records.ts";
import { RecordLost } from "./seal.ts";

/** A plan as it was sent, and parsed. */
export interface LoadedRevision {
  readonly input: PlanInput;
  readonly plan: Plan;
}

/** What the coordinator remembers of a plan. */
export interface StoredPlan {
  /** The newest revision that has reached any node and was not rolled back. */
  readonly revision: number;
  readonly plan: Plan;
  readonly input: PlanInput;
  /** The newest revision whose run succeeded. */
  readonly settled?: Plan;
  /** The plan's nodes as the failed revisions between the settled and the current one had them. */
  readonly ofFailedRevisions?: readonly [Plan, readonly PlanNode[]][];
  /** By node name: the revision that a node last reached, where that is an earlier one and is still kept. */
  readonly reached?: ReadonlyMap<string, Plan>;
  /** Pod subnets by node name. A node's subnets never change. */
  readonly podSubnets: ReadonlyMap<string, readonly string[]>;
  readonly record?: PlanRecord;
}

const CACHED_REVISIONS = 8;
const MOST_NAMED = 12;
/** How many revisions are kept. Older ones stay only while they are current, settled or a node's desired revision. */
export const REVISIONS_KEPT = 20;

/** Plans and their revisions. A plan exists while its record has a head. */
export class PlanStore {
  readonly #records: Records<typeof PlanRecordSchema>;
  readonly #large: LargeRecords;
  /** Parsed revisions by object name. An object's content never changes, so none goes stale. */
  readonly #cache = new Map<string, LoadedRevision>();
  /** Those that are being read. After a start, every node's first check asks for the same one. */
  readonly #loading = new Map<string, Promise<LoadedRevision | undefined>>();

  constructor(records: Records<typeof PlanRecordSchema>, large: LargeRecords) {
    this.#records = records;
    this.#large = large;
  }

  async get(name: string): Promise<PlanRecord> {
    return { ...(await this.#records.get(name)), name };
  }

  async list(): Promise<PlanRecord[]> {
    const records = await Promise.all((await this.#records.keys()).sort().map((name) => this.get(name)));
    return records.filter(({ head }) => head > 0);
  }

  /** The plan of that name, or the only one if the name is empty. */
  async require(name: string): Promise<PlanRecord> {
    const named = name === "" ? undefined : await this.get(name);
    if (named?.head) return named;
    const all = await this.list();
    if (!named && all.length === 1 && all[0]) return all[0];
    const names = all.map((record) => record.name).join(", ");
    const remedy = all.length === 0 ? "Apply a plan first." : `Name one of: ${names}.`;
    if (named) throw new KkError({ code: "not-found", message: `there is no plan named ${name}`, remedy });
    if (all.length === 0) throw new KkError({ code: "not-found", message: "no plan has been applied", remedy });
    throw new KkError({ code: "usage", message: "this coordinator has several plans", remedy });
  }

  /** Writes a plan's record, unless a leader with a higher epoch has written. Revisions that it drops are deleted. */
  async write(record: PlanRecord): Promise<void> {
    const kept = new Set(record.revisions.map(({ object }) => object));
    let dropped: Revision[] = [];
    await this.#records.update(record.name, (stored) => {
      if (stored.epoch > record.epoch) return undefined;
      dropped = stored.revisions.filter(({ object }) => !kept.has(object));
      return record;
    });
    await Promise.all(dropped.map(({ object }) => this.#large.remove(object)));
  }

  /** Stores the plan's text under a new revision. It counts once a record that lists it is written. */
  async putRevision(
    loaded: LoadedRevision,
    about: { readonly number: number; readonly run: string; readonly operator: string },
  ): Promise<Revision> {
    const object = `revision/${loaded.plan.name}/${about.number}/${about.run}`;
    await this.#large.put(object, PlanInputSchema, loaded.input);
    this.#remember(object, loaded);
    return create(RevisionSchema, { ...about, object, digest: digestOf(loaded.input), unixMs: BigInt(Date.now()) });
  }

  async load(record: PlanRecord, number: number): Promise<LoadedRevision> {
    if (objectOf(record, number) === undefined) {
      throw new KkError({
        code: "not-found",
        message: `plan ${record.name} has no revision ${number}`,
        remedy: `Choose one that is kept: ${record.revisions.map((kept) => kept.number).join(", ")}.`,
      });
    }
    const loaded = await this.find(record, number);
    if (loaded) return loaded;
    if (number === record.head) throw revisionLost(record);
    const message = `the text of revision ${number} of ${record.name} is missing from JetStream`;
    throw new RecordLost(message, "Apply your own copy of that plan, or name another revision with --to.");
  }

  /** A revision's plan, or undefined if the revision is not kept or JetStream has lost it. */
  async find(record: PlanRecord, number: number): Promise<LoadedRevision | undefined> {
    const object = objectOf(record, number);
    if (object === undefined) return undefined;
    const load = async (): Promise<LoadedRevision | undefined> => {
      const input = await this.#read(object).finally(() => this.#loading.delete(object));
      return input && this.#remember(object, loadRevision(input));
    };
    return this.#cache.get(object) ?? memoised(this.#loading, object, load);
  }

  /** Whether JetStream still has a revision's text. The cache is not used. */
  async isIntact(record: PlanRecord, number: number): Promise<boolean> {
    const object = objectOf(record, number);
    return object !== undefined && (await this.#read(object)) !== undefined;
  }

  /** Stores a revision's text again if it was lost. */
  async mend(record: PlanRecord, { number, object }: Revision, { input }: LoadedRevision): Promise<void> {
    if (!(await this.isIntact(record, number))) await this.#large.put(object, PlanInputSchema, input);
  }

  /** The revision that this plan has already, if it is the current one or the last that was tried. */
  async revisionOf(record: PlanRecord, input: PlanInput): Promise<Revision | undefined> {
    const digest = digestOf(input);
    for (const revision of [record.revisions.find(({ number }) => number === record.head), record.revisions.at(-1)]) {
      if (revision?.digest !== digest) continue;
      const stored = await this.find(record, revision.number);
      if (!stored || hasAllInputs(stored.input, input)) return revision;
    }
    return undefined;
  }

  /** What is stored of a plan, or undefined if it was never applied or the text of its current revision is lost. */
  async stored(record: PlanRecord): Promise<StoredPlan | undefined> {
    const head = await this.find(record, record.head);
    if (!head) return undefined;
    const planOf = async (number: number): Promise<Plan | undefined> => (await this.find(record, number))?.plan;
    const placed = record.nodes.filter(({ podSubnets }) => podSubnets.length > 0);
    const reached = new Map<string, Plan>();
    for (const { name, reached: number } of record.nodes) {
      const plan = number === record.head ? undefined : await planOf(number);
      if (plan) reached.set(name, plan);
    }
    return {
      revision: record.head,
      ...head,
      settled: await planOf(record.settled),
      ofFailedRevisions: await nodesOfFailedRevisions(record, planOf),
      reached,
      podSubnets: new Map(placed.map(({ name, podSubnets }) => [name, podSubnets])),
      record,
    };
  }

  #read(object: string): Promise<PlanInput | undefined> {
    return this.#large.find(object, PlanInputSchema).catch((caught: unknown) => {
      if (caught instanceof RecordLost) return undefined;
      throw caught;
    });
  }

  #remember(object: string, loaded: LoadedRevision): LoadedRevision {
    this.#cache.set(object, loaded);
    const [oldest] = this.#cache.keys();
    if (this.#cache.size > CACHED_REVISIONS && oldest) this.#cache.delete(oldest);
    return loaded;
  }
}

export function loadRevision(input: PlanInput = create(PlanInputSchema)): LoadedRevision {
  return { input, plan: planFromInput(input) };
}

export function nextRevisionNumber({ revisions }: PlanRecord): number {
  return (revisions.at(-1)?.number ?? 0) + 1;
}

export function revisionLost({ name, head, nodes }: PlanRecord): RecordLost {
  const names = someOf(
    nodes.map((node) => node.name),
    MOST_NAMED,
  );
  const remedy = `Apply the plan from its file, with all the nodes that it has now (${names}). Then any command works again.`;
  return new RecordLost(`the text of revision ${head}, the current one of ${name}, is missing from JetStream`, remedy);
}

/** Whether the node has its revision from another copy of this coordinator's state. */
export function isForeign({ name, revisions }: PlanRecord, membership: Membership | undefined): boolean {
  if (membership?.plan !== name || membership.origin === "") return false;
  const known = revisions.find(({ number }) => number === membership.revision);
  // The newest revisions are all kept, so a number among theirs that is not known was never made here.
  return known ? known.run !== membership.origin : membership.revision > (revisions.at(-REVISIONS_KEPT)?.number ?? 0);
}

export function foreignRevision(node: string, { revision, origin }: Membership): Problem {
  return problem({
    code: "agent-foreign",
    message: `the node has a revision ${revision} from run ${origin}, which this coordinator did not make: a copy of its state is in use elsewhere, or it was restored from a backup`,
    remedy: "Apply the plan that you want, and keep only one copy. To share a fleet, use a standing coordinator.",
    nodes: [node],
    warning: true,
  });
}

/**
 * The plan's nodes as the failed revisions between the settled and the current one had them, newest first. A node
 * that one failed run added and the next failed to remove is in no other revision.
 */
export async function nodesOfFailedRevisions(
  { revisions, settled, head, nodes }: PlanRecord,
  load: (revision: number) => Promise<Plan | undefined>,
): Promise<[Plan, PlanNode[]][]> {
  const placed = new Set(nodes.map(({ name }) => name));
  const between = revisions.filter(({ number }) => number > settled && number < head).reverse();
  const plans = await Promise.all(between.map(({ number }) => load(number)));
  return plans
    .filter((plan) => plan !== undefined)
    .map((plan) => [plan, plan.spec.nodes.filter(({ name }) => placed.has(name))]);
}

function objectOf({ revisions }: PlanRecord, number: number): string | undefined {
  return revisions.find((revision) => revision.number === number)?.object;
}

/**
 * Whether a stored revision has all of an input's charts, binaries and bundles. It may have more: a run that reaches
 * fewer architectures brings fewer binaries, and that is no change.
 */
function hasAllInputs(stored: PlanInput, { provided, bundle }: PlanInput): boolean {
  const sameBundle =
    stored.bundle && bundle ? equals(BundleContentsSchema, stored.bundle, bundle) : stored.bundle === bundle;
  return sameBundle && Object.entries(provided).every(([key, { digest }]) => stored.provided[key]?.digest === digest);
}

/** A plan's digest. It covers secrets and uploaded files, but not comments, the order of keys or the file's name. */
function digestOf({ document, provided }: PlanInput): string {
  const files = Object.entries(provided).flatMap(([key, { digest }]) =>
    key.startsWith("files/") ? [[key, digest]] : [],
  );
  const text = canonicalJson([JSON.parse(document), Object.fromEntries(files)]);
  return createHash("sha256").update(text).digest("hex");
}
