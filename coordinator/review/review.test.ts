import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { offeredInputs } from "./review.ts";

test("a review holds a bundle's packages and an ISO's for one system, so that neither hides a change of the other", () => {
  const system = { os: "debian", version: "13", arch: "amd64" };
  const packageSets = [system, { ...system, iso: "sha256:a" }, { ...system, iso: "sha256:b", planned: true }];
  expect([...offeredInputs(create(PlanInputSchema, { bundle: { packageSets } })).keys()]).toEqual([
    "the bundled packages of debian 13 amd64",
    "the bundled ISO of debian 13 amd64",
    "the plan's ISO of debian 13 amd64",
  ]);
});
