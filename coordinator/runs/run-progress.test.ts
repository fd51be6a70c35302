import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { RunState, TaskState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { RunWorkSchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { REVISIONS_KEPT } from "../store/plan-store.ts";
import { runEntry } from "../store/run-store.ts";
import { finalRun, nextState } from "./outcome.ts";
import { planRecordAt } from "./plan-record.ts";
import { RunProgress } from "./run-progress.ts";

const NODES = ["a", "b", "c", "d"];
const change = (node, wave, more = {}) => ({
  id: node,
  node,
  wave,
  membership: { revision: 2 },
  revertible: true,
  ...more,
});
const ROLLOUT = [change("a", 0, { critical: true }), change("b", 1), change("c", 1), change("d", 2)];

/** A run that takes four nodes from revision 1 to 2. */
function running(graph = {}, more = {}) {
  const before = {
    name: "p",
    head: 1,
    settled: 1,
    revisions: [{ number: 1, succeeded: true }],
    nodes: NODES.map((name) => ({ name, target: 1 })),
  };
  const work = create(RunWorkSchema, {
    graph: { tasks: ROLLOUT, ...graph },
    before,
    revision: { number: 2 },
    nodes: NODES.map((name) => ({ name })),
    reported: Object.fromEntries(NODES.map((name) => [name, 1])),
    ...more,
  });
  const progress = new RunProgress();
  const enter = (state, epoch = 1n) =>
    progress.apply(runEntry({ case: "change", value: { run: { id: "r", state } } }, epoch), work);
  const start = (id, epoch = 1n) => progress.apply(runEntry({ case: "dispatched", value: id }, epoch));
  const end = (task, ok = true, outputs = {}) => {
    const outcome = ok
      ? { state: TaskState.SUCCEEDED, outputs }
      : { state: TaskState.FAILED, failure: { message: "no" } };
    progress.apply(runEntry({ case: "outcome", value: { task, ...outcome } }));
  };
  /** Runs all that may run, failing these nodes' tasks. */
  const drive = (...failing) => {
    for (let ready = progress.ready(); ready.length > 0; ready = progress.ready()) {
      for (const { id } of ready) start(id);
      for (const { id, node } of ready) end(id, !failing.includes(node));
    }
    return nextState(progress);
  };
  const record = (state) => planRecordAt(progress, work, state);
  const targets = (state) =>
    record(state)
      .nodes.map(({ target }) => target)
      .join("");
  enter(RunState.RUNNING);
  return { progress, enter, start, end, drive, record, targets };
}

test("a target advances when the node's wave passes, and not when its own task does", () => {
  const { start, end, targets } = running();
  for (const id of ["a", "b"]) {
    start(id);
    end(id);
  }
  expect(targets(RunState.RUNNING)).toBe("2111");
  start("c");
  end("c");
  expect(targets(RunState.RUNNING)).toBe("2221");
});

test("a halt leaves the failed wave and all after it on the old target", () => {
  const { drive, targets, record } = running();
  expect(drive("c")).toBe(RunState.FAILED);
  expect(targets(RunState.FAILED)).toBe("2111");
  expect(record(RunState.FAILED)).toMatchObject({ head: 2, settled: 1 });
});

test("failures within the budget do not stop the run, but are reported as failures", () => {
  const { progress, drive, record } = running({ maxFailures: 1 });
  expect(drive("c")).toBe(RunState.SUCCEEDED);
  expect(finalRun(progress, RunState.SUCCEEDED, 0n)).toMatchObject({
    behind: ["c"],
    problems: [{ warning: false, nodes: ["c"] }],
  });
  expect(record(RunState.SUCCEEDED).nodes[2]).toMatchObject({ target: 2, reached: 0 });
  expect(running({ maxFailures: 1 }).drive("b", "c")).toBe(RunState.FAILED);
  expect(running({ maxFailures: 9 }).drive("a")).toBe(RunState.FAILED);
});

test("a skipped node's target advances only on success, and an excluded one's never", () => {
  const partial = () => running({ tasks: ROLLOUT.slice(0, 2) }, { skipped: ["c"], excluded: ["d"] });
  const [good, bad] = [partial(), partial()];
  expect(good.targets(good.drive())).toBe("2221");
  expect(bad.targets(bad.drive("b"))).toBe("2111");
});

test("a rollback puts the targets and the head back, and one that fails is not called a rollback", () => {
  for (const [failing, state, behind] of [
    [[], RunState.ROLLED_BACK, []],
    [["b"], RunState.FAILED, ["b"]],
  ]) {
    const { progress, drive, enter, targets, record } = running({ rollBack: true });
    enter(drive("c"));
    expect(drive(...failing)).toBe(state);
    expect(progress.backward.started.map(({ node }) => node)).toEqual(["b", "c", "a"]);
    expect([targets(state), record(state).head, finalRun(progress, state, 0n).behind]).toEqual(["1111", 1, behind]);
  }
});

test.each([
  ["health", ["etcd:quorum", "revert"]],
  ["etcd:quorum", ["revert"]],
])("after a failure at %s, a rollback checks the quorum before each member that it may restart", (step, onFailed) => {
  const steps = [{ id: "etcd:quorum", kind: { case: "quorumCheck", value: {} } }];
  const tasks = [change("a", 0), change("b", 1, { steps }), change("c", 2, { steps })];
  const { progress, start, end, enter, drive } = running({ tasks, rollBack: true });
  for (const id of ["a", "b"]) {
    start(id);
    end(id);
  }
  start("c");
  progress.apply(runEntry({ case: "outcome", value: { task: "c", state: TaskState.FAILED, failure: { step } } }));
  enter(nextState(progress));
  drive();
  expect(progress.backward.started.map(({ node, steps }) => [node, steps.map(({ id }) => id)])).toEqual([
    ["c", onFailed],
    ["b", ["etcd:quorum", "revert"]],
    ["a", ["revert"]],
  ]);
});

test("the failure of a task that cannot be reverted halts the run", () => {
  const tasks = [change("a", 0), change("b", 1, { revertible: false })];
  expect(running({ tasks, rollBack: true }).drive("b")).toBe(RunState.FAILED);
});

test("a rollback does not forget a new node that was changed for good", () => {
  const tasks = [change("e", 0, { revertible: false }), change("a", 1)];
  const { drive, enter, record } = running(
    { tasks, rollBack: true },
    { nodes: [...NODES, "e"].map((name) => ({ name })) },
  );
  enter(drive("a"));
  expect(record(drive()).nodes.map(({ name }) => name)).toContain("e");
});

test("a node whose removal failed is kept, with no target for a repair to bring it back to", () => {
  const tasks = [change("d", 0, { membership: {}, revertible: false })];
  const { drive, targets } = running({ tasks }, { nodes: ["a", "b", "c"].map((name) => ({ name })), removed: ["d"] });
  expect(targets(drive("d"))).toBe("1110");
});

test("what a deposed leader writes counts for nothing, and a task's first outcome stands", () => {
  const { progress, enter, start, end } = running();
  enter(RunState.RUNNING, 2n);
  start("a", 1n);
  enter(RunState.FAILED, 1n);
  expect([progress.ended, progress.schedule.running.size]).toEqual([false, 0]);
  start("a", 2n);
  end("a");
  end("a", false);
  expect(progress.tasks.get("a").state).toBe(TaskState.SUCCEEDED);
});

test("a task goes on without an optional predecessor that failed, and is told so", () => {
  const tasks = [change("a", 0), change("b", 0), change("c", 1, { optionalAfter: ["a", "b"] })];
  const { progress, start, end } = running({ tasks, maxFailures: 1 });
  for (const id of ["a", "b"]) start(id);
  end("a", true, { pod: "10.0.0.1" });
  end("b", false);
  expect(progress.inputsOf(progress.ready()[0])).toEqual({ pod: "10.0.0.1", "absent/b": "b" });
});

test("a task gets the outputs of those that it waited for, and no event holds them", () => {
  const { progress, start, end } = running({ tasks: [change("a", 0), change("b", 0, { after: ["a"] })] });
  start("a");
  end("a", true, { token: "t0ps3cret" });
  expect(progress.inputsOf(progress.ready()[0])).toEqual({ token: "t0ps3cret" });
  expect(JSON.stringify(progress.events, (_, value) => (typeof value === "bigint" ? 0 : value))).not.toContain(
    "t0ps3cret",
  );
});

test("a cancelled run starts nothing more, and waits for what has started", () => {
  const { progress, start, end } = running();
  start("a");
  progress.apply(runEntry({ case: "cancel", value: "ann" }));
  expect(progress.runningTask("a")).toBeDefined();
  end("a");
  expect([progress.ready(), nextState(progress)]).toEqual([[], RunState.CANCELLED]);
});

test("old revisions are dropped, except one that is still a node's target", () => {
  const revisions = Array.from({ length: 40 }, (_, index) => ({ number: index + 1 }));
  const before = {
    head: 40,
    settled: 40,
    revisions,
    nodes: NODES.map((name) => ({ name, target: name === "d" ? 3 : 40 })),
  };
  const { drive, record } = running({ tasks: [] }, { before, revision: { number: 41 }, excluded: ["d"] });
  const kept = record(drive()).revisions.map(({ number }) => number);
  expect([kept.length, kept[0], kept[1]]).toEqual([REVISIONS_KEPT + 1, 3, 42 - REVISIONS_KEPT]);
});
