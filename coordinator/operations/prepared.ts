import { create } from "@bufbuild/protobuf";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Facts } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { type TaskGraph, TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";

/** An operation's answer: reasons not to start, or the work to do. */
export interface Prepared {
  /** If any is not a warning, the run fails with nothing changed. */
  readonly problems: readonly Problem[];
  readonly graph: TaskGraph;
  /** By node name. The run's epoch must be above every one reported here. */
  readonly facts: ReadonlyMap<string, Facts>;
  /** Stored before the first task starts. */
  readonly podSubnets: ReadonlyMap<string, readonly string[]>;
  /** Down and skipped: their target revision advances if the run succeeds. */
  readonly skipped: readonly string[];
  /** Left out by `--limit`: their target revision stays. */
  readonly excluded: readonly string[];
  /** Forgotten if the run succeeds. They are nodes of the stored plan, and may have tasks. */
  readonly removed: readonly string[];
}

/** No work, for these reasons. */
export function notStarted(problems: readonly Problem[]): Prepared {
  const graph = create(TaskGraphSchema);
  return { problems, graph, facts: new Map(), podSubnets: new Map(), skipped: [], excluded: [], removed: [] };
}
