import { createHash } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import { type PlanInput, PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import {
  type PlanRecord,
  type PlanRecordSchema,
  type Revision,
  RevisionSchema,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { StoredPlan } from "../operations/operation.ts";
import { planFromInput } from "../plan/index.ts";
import type { Plan } from "../plan/plan.ts";
import type { LargeRecords, Records } from "./records.ts";
import { stragglersOf } from "./stragglers.ts";

export interface LoadedRevision {
  readonly input: PlanInput;
  readonly plan: Plan;
}

const CACHED_REVISIONS = 8;

/** Plans and their revisions. A plan exists while its record has a head. */
export class PlanStore {
  readonly #records: Records<typeof PlanRecordSchema>;
  readonly #large: LargeRecords;
  /** By object name. An object is never written twice. */
  readonly #cache = new Map<string, LoadedRevision>();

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

  /** Writes nothing if a leader with a higher epoch has written. Revisions that the record drops are deleted. */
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
    const revision = record.revisions.find((candidate) => candidate.number === number);
    if (!revision) {
      throw new KkError({
        code: "not-found",
        message: `plan ${record.name} has no revision ${number}`,
        remedy: `Choose one that is kept: ${record.revisions.map((kept) => kept.number).join(", ")}.`,
      });
    }
    const cached = this.#cache.get(revision.object);
    if (cached) return cached;
    const input = await this.#large.get(revision.object, PlanInputSchema);
    return this.#remember(revision.object, { input, plan: planFromInput(input) });
  }

  async stored(record: PlanRecord): Promise<StoredPlan | undefined> {
    if (record.head === 0) return undefined;
    const placed = record.nodes.filter(({ podSubnets }) => podSubnets.length > 0);
    return {
      revision: record.head,
      ...(await this.load(record, record.head)),
      settled: record.settled === 0 ? undefined : (await this.load(record, record.settled)).plan,
      stragglers: await stragglersOf(record, async (number) => (await this.load(record, number)).plan),
      reached: await this.#reached(record),
      podSubnets: new Map(placed.map(({ name, podSubnets }) => [name, podSubnets])),
    };
  }

  async #reached(record: PlanRecord): Promise<Map<string, Plan>> {
    const plans = new Map<string, Plan>();
    for (const { number } of record.revisions) {
      const nodes = number === record.head ? [] : record.nodes.filter(({ reached }) => reached === number);
      for (const { name } of nodes) plans.set(name, (await this.load(record, number)).plan);
    }
    return plans;
  }

  #remember(object: string, loaded: LoadedRevision): LoadedRevision {
    this.#cache.set(object, loaded);
    const [oldest] = this.#cache.keys();
    if (this.#cache.size > CACHED_REVISIONS && oldest) this.#cache.delete(oldest);
    return loaded;
  }
}

/** The revision that this plan has already, if it is the current one or the last that was tried. */
export function revisionOf({ revisions, head }: PlanRecord, input: PlanInput): Revision | undefined {
  const digest = digestOf(input);
  const candidates = [revisions.find(({ number }) => number === head), revisions.at(-1)];
  return candidates.find((revision) => revision?.digest === digest);
}

export function nextRevisionNumber({ revisions }: PlanRecord): number {
  return (revisions.at(-1)?.number ?? 0) + 1;
}

/** Comments, the order of keys and the file's name are no part of it. Secrets and uploaded files are. */
function digestOf({ document, provided }: PlanInput): string {
  const files = Object.entries(provided).flatMap(([key, { digest }]) =>
    key.startsWith("files/") ? [[key, digest]] : [],
  );
  const text = JSON.stringify([JSON.parse(document), Object.fromEntries(files)], (_key, value: unknown) =>
    value && typeof value === "object" && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value,
  );
  return createHash("sha256").update(text).digest("hex");
}
