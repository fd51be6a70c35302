import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { NodeStatusSchema, PlanStatusSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { Cordon } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { statesOf } from "../../shared/node-state.ts";
import { backupLines, upkeepDetails, upkeepNotes } from "./upkeep.ts";

const nodeWith = (fields) => create(NodeStatusSchema, { reachable: true, ...fields });
const daysAgo = (days) => BigInt(Date.now() - days * 86_400_000);

it("leaves a node that someone cordoned by hand ok, as scripts of the first release expect", () => {
  const cordons = [Cordon.BY_HAND, Cordon.BY_RUN, Cordon.DRAINING, Cordon.DRAINED];
  expect(cordons.flatMap((cordon) => statesOf(nodeWith({ cordon })))).toEqual([
    "ok",
    "cordoned",
    "cordoned",
    "drained",
  ]);
  expect(upkeepNotes(nodeWith({ cordon: Cordon.BY_HAND }))).toEqual(["cordoned by hand"]);
});

it("does not let old or missing package lists pass for a node with no updates", () => {
  const stale = nodeWith({ facts: { upkeep: { securityUpdates: { listsUnixMs: daysAgo(30) } } } });
  expect(upkeepNotes(stale)).toEqual(["lists 30d0h old"]);
  expect(upkeepDetails(nodeWith({ facts: { upkeep: {} } })).security).toBe("not known");
});

it("says when no backup has left the nodes", () => {
  const plan = create(PlanStatusSchema, { name: "prod", backups: { newestUnixMs: daysAgo(2) } });
  expect(backupLines(plan)).toEqual(["Backups of prod: the newest is 2d0h old, and none is off the nodes."]);
});
