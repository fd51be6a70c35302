import { create } from "@bufbuild/protobuf";
import { documentOf, editInput } from "../../plan/edit.ts";
import { pullsImages, registryNode } from "../../plan/model/nodes.ts";
import { entryFor, registryEntries } from "../../plan/model/registries.ts";
import type { PlanDocument } from "../../plan/schema/document.ts";
import { KkError } from "../../shared/errors.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { ProbeSchema } from "../../shared/gen/kkctl/v1/proof_pb.ts";
import type { PlanRecord } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { hasLogin, hopTo } from "../../shared/registry/model.ts";
import { parseRegistryAddress } from "../../shared/registry/reference.ts";
import type { OperationContext, PlanState } from "../assess/context.ts";
import { asker } from "../assess/proof/ask.ts";
import { type LoadedRevision, loadRevision } from "../store/plan-store.ts";

/** A login is tried from the next node only if one does not answer. */
const MOST_NODES_ASKED = 3;
const LOGIN_FIELDS = ["username", "password", "identityToken"] as const;

type Registries = NonNullable<PlanDocument["spec"]["registries"]>;

/** The plan that a rollback applies: the revision asked for, or with zero the previous one, with today's logins. */
export async function earlierRevision(
  asked: number,
  { record, plans, context }: PlanState,
): Promise<LoadedRevision & { readonly number: number }> {
  const number = asked || previousRevision(record);
  const earlier = await plans.load(record, number);
  const later = record.revisions.filter((revision) => revision.succeeded && revision.number > number).reverse();
  const good = await Promise.all(later.map(async (revision) => (await plans.find(record, revision.number)) ?? []));
  const settled = withLogins(
    earlier,
    good.flat().map(({ input }) => registriesOf(input)),
  );
  const head = record.revisions.find((revision) => revision.number === record.head);
  const current = await plans.find(record, record.head);
  if (!current) return { number, ...settled };
  const logins = head?.succeeded ? registriesOf(current.input) : await provenLogins(current, settled, context);
  return { number, ...withLogins(settled, [logins]) };
}

/**
 * The registries whose login in `failed` differs from that in `good`, and is seen to work. Any other login of the
 * failed plan, or the lack of one, may be the reason why it failed.
 */
export async function provenLogins(
  failed: LoadedRevision,
  good: LoadedRevision,
  context: OperationContext,
): Promise<Registries> {
  const { plan } = failed;
  const changed = Object.entries(registriesOf(failed.input)).filter(
    ([key, settings]) => withLogins(good, [{ [key]: settings }]) !== good,
  );
  const isTaken = async (key: string): Promise<boolean> => {
    const { endpoint } = hopTo(plan.registryModel(), parseRegistryAddress(key));
    if (!hasLogin(endpoint)) return false;
    for (const node of plan.spec.nodes.filter((one) => pullsImages(plan, one)).slice(0, MOST_NODES_ASKED)) {
      const [result] = await asker({ plan }, context)(node, [create(ProbeSchema, { route: [endpoint] })]).catch(
        () => [],
      );
      if (result) return result.attempts.at(-1)?.cause === "";
    }
    return false;
  };
  const taken = await Promise.all(changed.map(([key]) => isTaken(key)));
  for (const [key] of changed.filter((_, index) => !taken[index])) {
    context.note(`no node could log in to ${key} as the newer plan says, so a rollback goes back to the earlier login`);
  }
  return Object.fromEntries(changed.filter((_, index) => taken[index]));
}

/**
 * Gives each registry the login from the first of `newer` that names it. If that changes nothing, the result is
 * `loaded` itself.
 */
export function withLogins(loaded: LoadedRevision, newer: readonly Registries[]): LoadedRevision {
  const own = ownRegistryKey(loaded);
  let changed = false;
  const input = editInput(loaded.input, ({ spec }) => {
    for (const [host, registry] of Object.entries(spec.registries ?? {})) {
      const isHost = ([key]: [string, unknown]): boolean => key.toLowerCase() === host.toLowerCase();
      const [, current = registry] = newer.flatMap((registries) => Object.entries(registries)).find(isHost) ?? [];
      // Whether the plan's own registry has a login at all goes with `ownRegistry`, which stays as it is.
      if (host === own && !registry.username !== !current.username) continue;
      for (const field of LOGIN_FIELDS) {
        changed ||= registry[field] !== current[field];
        registry[field] = current[field];
      }
    }
  });
  return changed ? loadRevision(input) : loaded;
}

function ownRegistryKey({ plan: { spec } }: LoadedRevision): string | undefined {
  const { registry } = spec.images;
  return registry && registryNode(spec) && entryFor(registryEntries(spec), registry)?.key;
}

function registriesOf(input: PlanInput): Registries {
  return documentOf(input).spec.registries ?? {};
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
