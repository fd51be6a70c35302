import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { TaskResultSchema } from "../../shared/gen/kkctl/v1/agent_pb.ts";
import { TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { PlannedTaskSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { ConnectionFailed } from "../agents/connection-failed.ts";
import { performTask } from "./task-call.ts";

test("a result that has arrived stands, though the node goes away before the call ends", async () => {
  const endpoint = { name: "a", host: "192.0.2.1", port: 1 };
  const gone = new ConnectionFailed(endpoint, "the connection was closed");
  const agents = [
    {
      async *runTask() {
        yield { event: { case: "result", value: create(TaskResultSchema) } };
        throw gone;
      },
    },
  ];
  const services = {
    pool: {
      connect: async () => agents.pop() ?? Promise.reject(gone),
      isOpen: () => true,
      inTurn: (work) => work(() => {}),
    },
    timing: { reattachMs: 0 },
  };
  const progress = {
    run: { id: "r" },
    epoch: 1n,
    work: { agents: { a: endpoint } },
    runningTask: () => create(PlannedTaskSchema, { id: "t", node: "a" }),
    cutOff: new AbortController().signal,
    inputsOf: () => ({}),
  };
  const outcome = await performTask(services, { progress }, { task: "t", epoch: 1n }, new AbortController().signal);
  expect(outcome.state).toBe(TaskState.SUCCEEDED);
});
