import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import {
  RunEventSchema,
  RunSchema,
  RunState,
  TaskState,
  TaskStatusSchema,
} from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { RunBoard } from "./board.ts";

const task = (index, state, rest = {}) =>
  create(TaskStatusSchema, { id: `t${index}`, node: `w${index}`, phase: "files", state, ...rest });
const event = (kind, value) => create(RunEventSchema, { kind: { case: kind, value } });
const linesOf = (board) => board.draw({ rows: 12, columns: 60 }, (_, text) => text).split("\n");

function boardOf(count) {
  const board = new RunBoard(create(RunSchema, { plan: "prod", operation: "apply", state: RunState.RUNNING }));
  board.expect(Array.from({ length: count }, (_, index) => task(index + 1, TaskState.WAITING)));
  return board;
}

test("a thousand nodes fit the screen, failed and running ones first", () => {
  const board = boardOf(1000);
  board.record(event("task", task(1, TaskState.SUCCEEDED)));
  board.record(event("task", task(700, TaskState.RUNNING)));
  board.record(event("task", task(900, TaskState.FAILED, { failure: { message: "no room" } })));
  const lines = linesOf(board);
  expect(lines.length).toBeLessThan(12);
  expect(lines.slice(1, 4)).toEqual([
    "  w900  failed   files: no room",
    "  w700  running  files",
    "  w2    waiting  files",
  ]);
  expect(lines.at(-1)).toBe("1000 nodes: 1 failed, 1 running, 997 waiting, 1 done");
});

test("a node's output neither wraps nor steers the terminal", () => {
  const board = boardOf(1);
  board.record(event("task", task(1, TaskState.RUNNING)));
  const progress = { kind: { case: "log", value: `\u001b[2J\n${"安".repeat(40)}` } };
  board.record(event("progress", { node: "w1", progress }));
  const [, row] = linesOf(board);
  expect(row).not.toContain("\u001b");
  expect(row!.replaceAll("安", "xx").length).toBeLessThanOrEqual(60);
});
