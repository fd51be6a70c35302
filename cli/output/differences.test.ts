import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { NodeChangesSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { requireAcknowledged } from "../commands/apply/prompts.ts";
import { formatDifferences } from "./differences.ts";

test("each change is shown once, under all the nodes that have it", () => {
  const shared = { summary: "change /etc/a", diff: "-1\n+2\n", restarts: ["a.service"] };
  const nodes = [
    { node: "w10", changes: [shared, { summary: "run hook", irreversible: true }] },
    { node: "w2", changes: [shared] },
  ].map((node) => create(NodeChangesSchema, node));
  expect(formatDifferences(nodes, (_, text) => text)).toBe(`w2, w10 (2 nodes):
  change /etc/a [restarts a.service]
    -1
    +2

w10:
  run hook [irreversible]

3 changes on 2 nodes. Restarts a.service. 1 cannot be rolled back.
`);
});

test("an acknowledgement covers its field and those below it, and no other", () => {
  const notImported = { "spec.addons[0].x": "a", "spec.addonsMore": "b" };
  expect(() => requireAcknowledged(notImported, ["spec.addons"])).toThrow(/^spec\.addonsMore b$/);
  expect(() => requireAcknowledged(notImported, ["spec.addons", "spec.addonsMore"])).not.toThrow();
  expect(() => requireAcknowledged(notImported, ["all"])).not.toThrow();
});
