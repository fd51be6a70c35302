import { expect, it } from "vitest";
import { providerIdsInUse } from "./machines.ts";

it("keeps the Node of a machine that stays, and not that of one which is deleted", () => {
  const machines = [
    { metadata: {}, spec: { providerID: "stays" } },
    { metadata: { deletionTimestamp: "2027-01-01T00:00:00Z" }, spec: { providerID: "goes" } },
    { metadata: {} },
  ];
  expect(providerIdsInUse(machines)).toEqual(["stays"]);
});
