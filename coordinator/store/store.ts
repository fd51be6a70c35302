import type { DescMessage } from "@bufbuild/protobuf";
import { RunSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { ExecHistorySchema, ExecRecordSchema } from "../../shared/gen/kkctl/v1/remote_pb.ts";
import { LeaseSchema, PlanRecordSchema, RosterSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Logger } from "../../shared/log.ts";
import type { NatsOptions } from "../nats/connection.ts";
import { type Nats, openNats } from "../nats/index.ts";
import { ExecStore } from "./exec-store.ts";
import { NodeStore } from "./node-store.ts";
import { PlanStore } from "./plan-store.ts";
import { LargeRecords, Records } from "./records.ts";
import { RunStore } from "./run-store.ts";
import { Seal } from "./seal.ts";
import { Signals } from "./signals.ts";

/** The state that the replicas share. All of it is encrypted under the state key. */
export interface Store {
  readonly plans: PlanStore;
  readonly nodes: NodeStore;
  readonly runs: RunStore;
  readonly execs: ExecStore;
  /** The leases, by plan name. */
  readonly leases: Records<typeof LeaseSchema>;
  readonly large: LargeRecords;
  readonly signals: Signals;
  /** Everything as it is stored, for backups. */
  readonly sealed: Pick<Nats, "bucket" | "objects" | "logs">;
  /** Records of a further kind. */
  records<Schema extends DescMessage>(kind: string, schema: Schema): Records<Schema>;
  close(): Promise<void>;
}

const PROBE_TIMEOUT_MS = 2_500;

export async function openStore(options: NatsOptions, stateKey: Uint8Array, logger: Logger): Promise<Store> {
  const seal = new Seal(stateKey);
  const nats = await openNats(options);
  const large = new LargeRecords(nats.objects, seal);
  const records = <Schema extends DescMessage>(kind: string, schema: Schema): Records<Schema> =>
    new Records(nats.bucket, seal, kind, schema);
  const store: Store = {
    plans: new PlanStore(records("plan", PlanRecordSchema), large),
    nodes: new NodeStore(records("roster", RosterSchema)),
    runs: new RunStore(records("run", RunSchema), large, nats.logs, seal),
    execs: new ExecStore(records("execs", ExecHistorySchema), records("exec", ExecRecordSchema)),
    leases: records("lease", LeaseSchema),
    large,
    signals: new Signals(nats.bus, nats.queue, seal, logger),
    sealed: nats,
    records,
    close: nats.close,
  };
  // With the wrong key a replica would take tasks that it cannot read, so it must not start.
  await store.nodes.read().catch(async (caught: unknown) => {
    await nats.close();
    throw caught;
  });
  return store;
}

/**
 * Awaits `work`, but gives undefined if the store fails or is slow. Its client retries for longer than a probe waits.
 */
export function unlessStoreIsDown<Result>(work: Promise<Result>): Promise<Result | undefined> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, PROBE_TIMEOUT_MS, undefined);
    work.then(resolve, () => resolve(undefined)).finally(() => clearTimeout(timer));
  });
}

/** Whether this replica can do its work, which is whether JetStream answers. */
export async function isReady(store: Store): Promise<boolean> {
  return (await unlessStoreIsDown(store.leases.keys())) !== undefined;
}
