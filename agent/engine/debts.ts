import { create, fromJson, toJson } from "@bufbuild/protobuf";
import { isHook, owedBy } from "../../shared/debts.ts";
import type { RunTaskRequest } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { type Debt, DebtSchema, type Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Ledger } from "../state/ledger.ts";
import type { TaskEvent } from "../state/records.ts";

interface Task {
  readonly request: RunTaskRequest;
  readonly ledger: Ledger;
  /** By the step's place. */
  readonly changes: ReadonlyMap<number, unknown>;
  record(event: TaskEvent): void;
}

export function debtIn({ debt }: Ledger): Debt | undefined {
  return debt === undefined ? undefined : fromJson(DebtSchema, debt, { ignoreUnknownFields: true });
}

/** Records that the task is owed from its step `next` on, if it works towards a revision. It must be synced before any change. */
export function recordDebt(task: Task, next: number, failure?: Problem): void {
  const { header, membership, towardRevision, steps } = task.request;
  const revision = towardRevision || membership?.revision;
  if (!revision) return;
  const owed = owedBy(steps.slice(next));
  const earlier = debtIn(task.ledger);
  // A hook that failed may have done part of its work.
  const opened = earlier?.betweenHooks || steps.some((step, at) => isHook(step, "before") && task.changes.has(at));
  const betweenHooks = opened && steps.slice(next).some((step) => isHook(step, "after"));
  const pastLedger = !membership || earlier?.pastLedger;
  const debt = create(DebtSchema, { revision, run: header?.run, owed, failure, pastLedger, betweenHooks });
  task.record({ type: "debt", debt: toJson(DebtSchema, debt), previous: task.ledger.debt });
}

export function settleDebt(task: Task): void {
  if (task.ledger.debt !== undefined) task.record({ type: "debt", previous: task.ledger.debt });
}
