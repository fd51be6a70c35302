import { fromJson, type MessageInitShape } from "@bufbuild/protobuf";
import { type GetTaskResponseSchema, TaskFate, TaskResultSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { ChangeSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Journal } from "../state/journal.ts";

export type TaskReport = MessageInitShape<typeof GetTaskResponseSchema>;

/** What became of a task that is neither queued nor running, by the journal. */
export async function reportOf(journal: Journal, id: string): Promise<TaskReport> {
  const records = await journal.recordsOf(id);
  if (records.length === 0) return { fate: journal.wasPruned(id) ? TaskFate.FORGOTTEN : TaskFate.NEVER_STARTED };
  const options = { ignoreUnknownFields: true };
  const intents = records.flatMap((record) =>
    record.type === "intent" && record.change
      ? [[record.index, fromJson(ChangeSchema, record.change, options)] as const]
      : [],
  );
  const end = records.findLast((record) => record.type === "end");
  return {
    fate: end ? TaskFate.ENDED : TaskFate.CUT_OFF,
    failure: end && fromJson(TaskResultSchema, end.result, options).failure,
    changes: [...new Map(intents).values()],
    reverted: records.some(({ type }) => type === "reverted"),
  };
}
