import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { TaskGraphSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import type { OperationContext, Prepared, StoredPlan } from "./operation.ts";

/** No work, for these reasons. */
export function notStarted(problems: readonly Problem[]): Prepared {
  const graph = create(TaskGraphSchema);
  return { problems, graph, facts: new Map(), podSubnets: new Map(), skipped: [], excluded: [], removed: [] };
}

export function storedPlan({ stored }: OperationContext): StoredPlan {
  if (stored) return stored;
  throw new KkError({ code: "not-found", message: "no such plan has been applied", remedy: "See `kkctl status`." });
}
