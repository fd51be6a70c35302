import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { expect, test } from "vitest";
import { TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { PlannedTaskSchema } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { revertTasks } from "./revert-tasks.ts";
import { findStuckTask, Schedule } from "./schedule.ts";

const task = (id, node, wave, after = [], revertible = true) =>
  create(PlannedTaskSchema, { id, node, wave, after, revertible });

/** Tasks in order of their waves, each waiting for some of those before it. */
const graphs = fc
  .array(
    fc.record({
      node: fc.nat(3),
      newWave: fc.boolean(),
      after: fc.array(fc.nat(), { maxLength: 2 }),
      fails: fc.nat(5),
    }),
    { maxLength: 15 },
  )
  .map((specs) => {
    let wave = 0;
    return specs.map(({ node, newWave, after, fails }, index) => {
      wave += Number(newWave);
      const earlier = index === 0 ? [] : after.map((pick) => `t${pick % index}`);
      return { ...task(`t${index}`, `n${node}`, wave, earlier), fails: fails === 0 };
    });
  });

test("in any order of outcomes, exactly the tasks whose wave, predecessors and node allow it are ready", () => {
  const property = fc.property(graphs, fc.infiniteStream(fc.nat()), (tasks, picks) => {
    const schedule = new Schedule(tasks);
    const is = (id, ...states) => states.includes(schedule.state(id));
    while (!schedule.finished) {
      const busy = new Set([...schedule.running].map((id) => schedule.task(id).node));
      const open = tasks.filter(({ id }) => is(id, TaskState.WAITING, TaskState.RUNNING));
      const allowed = open.filter(
        ({ id, node, wave, after }) =>
          is(id, TaskState.WAITING) &&
          wave === open[0].wave &&
          !busy.has(node) &&
          after.every((other) => is(other, TaskState.SUCCEEDED)),
      );
      const ready = schedule.ready();
      expect(ready.filter((found) => !allowed.includes(found))).toEqual([]);
      expect(ready.map(({ node }) => node).sort()).toEqual([...new Set(allowed.map(({ node }) => node))].sort());
      for (const { id } of ready) schedule.start(id);
      const ending = [...schedule.running][picks.next().value % schedule.running.size];
      schedule.end(ending, schedule.task(ending).fails ? TaskState.FAILED : TaskState.SUCCEEDED);
    }
    for (const { id, after } of tasks) {
      expect(is(id, TaskState.SKIPPED)).toBe(after.some((other) => !is(other, TaskState.SUCCEEDED)));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test.each([
  ["a cycle", [task("a", "n1", 0, ["b"]), task("b", "n2", 0, ["a"])]],
  ["a missing task", [task("a", "n1", 0, ["nothing"])]],
  ["a later wave", [task("a", "n1", 0, ["b"]), task("b", "n2", 1)]],
  ["a repeated id", [task("a", "n1", 0), task("a", "n2", 0)]],
])("a graph with %s is found out before it starts", (_, tasks) => {
  expect(findStuckTask(tasks)?.id).toBe("a");
});

const rounds = (started) =>
  revertTasks("r", started, 10).map(({ wave, node, steps }) => `${wave} ${node} ${steps[0].kind.value.taskIds}`);

test("reverts go newest wave first, and leave out what cannot be reverted", () => {
  const started = [task("a", "n1", 0), task("b", "n2", 1), task("c", "n3", 1), task("d", "n4", 2, [], false)];
  expect(rounds(started)).toEqual(["10 n2 r/b", "10 n3 r/c", "11 n1 r/a"]);
});

test("nodes that went one at a time within a wave go back one at a time", () => {
  const started = [
    task("a", "cp1", 0),
    task("a2", "cp1", 0, ["a"]),
    task("gate", "w", 0, ["a2"], false),
    task("b", "cp2", 0, ["gate"]),
  ];
  expect(rounds(started)).toEqual(["10 cp2 r/b", "11 cp1 r/a,r/a2"]);
});
