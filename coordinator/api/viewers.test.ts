import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { RunEventSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { viewFor } from "./viewers.ts";

const progress = (kind) => ({ case: "progress", value: { node: "n1", progress: { step: "hook:drain", kind } } });

test.each([
  ["a tool's output", progress({ case: "log", value: "private" })],
  ["a step's summary", progress({ case: "started", value: "private" })],
  ["a note", { case: "note", value: "private" }],
  ["a task's changes", { case: "task", value: { changes: [{ summary: "private", diff: "private" }] } }],
  ["a task's failure", { case: "task", value: { failure: { message: "private", remedy: "private" } } }],
])("%s is for admins alone", (_, kind) => {
  const seenBy = (role) =>
    JSON.stringify([viewFor({ role }).event(create(RunEventSchema, { kind }))], (_key, value) =>
      typeof value === "bigint" ? 0 : value,
    );
  expect(seenBy("admin")).toContain("private");
  expect(seenBy("viewer")).not.toContain("private");
});
