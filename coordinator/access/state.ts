import { create } from "@bufbuild/protobuf";
import { formatKeys } from "../../shared/coordinator-home/keys.ts";
import { KkError } from "../../shared/errors.ts";
import { type StateEntry, StateEntrySchema, StateKind } from "../../shared/gen/kkctl/v1/access_pb.ts";
import type { AccessServices } from "./services.ts";

/** Streams a backup: the keys, then all that is stored, still sealed under the state key. */
export async function* exportState(services: AccessServices): AsyncIterable<StateEntry> {
  const { bucket, objects, logs } = services.store.sealed;
  const entry = (kind: StateKind, name: string, data: Uint8Array): StateEntry =>
    create(StateEntrySchema, { kind, name, data });
  const before = await leasesAtRest(services);
  yield entry(StateKind.KEYS, "", Buffer.from(formatKeys(services)));
  for (const name of await objects.names()) {
    const data = await objects.get(name);
    if (data) yield entry(StateKind.OBJECT, name, data);
  }
  for (const name of await logs.names()) {
    for await (const { data } of logs.read(name, 0)) yield entry(StateKind.LOG, name, data);
  }
  // A plan exists once its record does, so those come last: a restore that is cut off can be repeated.
  const keys = (await bucket.allKeys()).sort((a, b) => Number(a.startsWith("plan.")) - Number(b.startsWith("plan.")));
  for (const name of keys) {
    const stored = await bucket.get(name);
    if (stored) yield entry(StateKind.RECORD, name, stored.data);
  }
  if ((await leasesAtRest(services)) !== before) {
    throw new KkError({ code: "run-in-progress", message: "a run began during the backup", remedy: "Try again." });
  }
}

/** Loads a backup into a coordinator that has no plans, and gives the names of the plans that it then has. */
export async function importState(services: AccessServices, entries: AsyncIterable<StateEntry>): Promise<string[]> {
  const { plans, sealed } = services.store;
  const existing = (await plans.list()).map(({ name }) => name);
  if (existing.length > 0) {
    const message = `this coordinator has plans already: ${existing.join(", ")}`;
    throw new KkError({
      code: "change-refused",
      message,
      remedy: "Restore to a new coordinator, or an empty $KKCTL_HOME.",
    });
  }
  await leasesAtRest(services);
  const begunLogs = new Set<string>();
  let sameKeys = false;
  for await (const { kind, name, data } of entries) {
    if (kind === StateKind.KEYS) sameKeys = Buffer.from(data).toString() === formatKeys(services);
    if (!sameKeys) {
      const remedy = "Set the coordinator up with `kk-coordinator setup --from-backup`, or use an empty $KKCTL_HOME.";
      throw new KkError({ code: "change-refused", message: "this coordinator has other keys than the backup", remedy });
    }
    if (kind === StateKind.OBJECT) await sealed.objects.put(name, data);
    if (kind === StateKind.RECORD) await sealed.bucket.put(name, data);
    if (kind !== StateKind.LOG) continue;
    if (!begunLogs.has(name)) await sealed.logs.remove(name);
    begunLogs.add(name);
    await sealed.logs.append(name, data);
  }
  return (await plans.list()).map(({ name }) => name);
}

/** A fingerprint of the leases that changes with every run. It throws while a run is active. */
async function leasesAtRest({ store }: AccessServices): Promise<string> {
  const leases = await Promise.all((await store.leases.keys()).sort().map((plan) => store.leases.get(plan)));
  const active = leases.find(({ run }) => run !== "");
  if (!active) return leases.map(({ plan, epoch }) => `${plan} ${epoch}`).join();
  const message = `the run ${active.run} of the plan ${active.plan} is active`;
  throw new KkError({
    code: "run-in-progress",
    message,
    remedy: `Wait for it with \`kkctl runs watch ${active.run}\`, and try again.`,
  });
}
