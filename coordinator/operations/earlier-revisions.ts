import { KkError } from "../../shared/errors.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { PlanStore } from "../store/plan-store.ts";

const LOGIN_FIELDS = ["username", "password", "identityToken"];

type Registries = Record<string, Record<string, unknown>>;
interface Document {
  readonly spec: { readonly registries?: Registries };
}

/** The plan that a rollback applies. With `asked` zero, it is the previous revision's. */
export async function earlierRevision(
  asked: number,
  record: PlanRecord,
  plans: PlanStore,
): Promise<{ readonly number: number; readonly input: PlanInput }> {
  const number = asked || previousRevision(record);
  const { input } = await plans.load(record, number);
  const later = record.revisions.filter((revision) => revision.succeeded && revision.number > number).reverse();
  const sources = [record.head, ...later.map((revision) => revision.number)];
  const newer = await Promise.all(sources.map(async (source) => (await plans.find(record, source))?.input ?? []));
  return { number, input: withLoginsOf(input, newer.flat()) };
}

function previousRevision({ name, head, revisions }: PlanRecord): number {
  const previous = revisions.findLast(({ number, succeeded }) => succeeded && number < head);
  if (previous) return previous.number;
  throw new KkError({
    code: "not-found",
    message: `plan ${name} has no revision before ${head} whose run succeeded`,
    remedy: "Apply a corrected plan, or name a revision with --to.",
  });
}

/**
 * The plan with each registry's login as the first of `newer` that names the registry has it. It is the very same
 * object if that changes nothing.
 */
export function withLoginsOf(input: PlanInput, newer: readonly PlanInput[]): PlanInput {
  const document = JSON.parse(input.document) as Document;
  const sources = newer.map((source) => (JSON.parse(source.document) as Document).spec.registries ?? {});
  let changed = false;
  for (const [host, registry] of Object.entries(document.spec.registries ?? {})) {
    const current = sources.map((registries) => entryFor(host, registries)).find(Boolean) ?? registry;
    for (const field of LOGIN_FIELDS) {
      changed ||= registry[field] !== current[field];
      registry[field] = current[field];
    }
  }
  return changed ? { ...input, document: JSON.stringify(document) } : input;
}

function entryFor(host: string, registries: Registries): Record<string, unknown> | undefined {
  return Object.entries(registries).find(([key]) => key.toLowerCase() === host.toLowerCase())?.[1];
}
