import { randomBytes } from "node:crypto";
import fc from "fast-check";
import { expect, test } from "vitest";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { FORMAT_VERSION, Seal } from "./seal.ts";

const seal = new Seal(randomBytes(32));
const sealed = seal.close("plan.a", PlanInputSchema, { document: "hunter2" });

test.each(["hunter2", "hunter2".repeat(1000)])(
  "a record starts with its format, and shows nothing of its content",
  (document) => {
    const bytes = Buffer.from(seal.close("plan.a", PlanInputSchema, { document }));
    expect([bytes[0], bytes.includes("hunter2")]).toEqual([FORMAT_VERSION, false]);
    expect(seal.open("plan.a", PlanInputSchema, bytes).document).toBe(document);
  },
);

test("another key, another place, a changed bit or a cut is refused", () => {
  expect(() => new Seal(randomBytes(32)).open("plan.a", PlanInputSchema, sealed)).toThrow("another state key");
  expect(() => seal.open("plan.b", PlanInputSchema, sealed)).toThrow("damaged");
  const property = fc.property(fc.nat(sealed.length - 1), fc.nat(7), (at, bit) => {
    const flipped = sealed.map((byte, index) => (index === at ? byte ^ (1 << bit) : byte));
    for (const bytes of [flipped, sealed.subarray(0, at)]) {
      expect(() => seal.open("plan.a", PlanInputSchema, bytes)).toThrow(
        expect.objectContaining({ code: "state-unreadable" }),
      );
    }
  });
  fc.assert(property, { seed: 1 });
});

test("a record from a later release is refused as such", () => {
  const later = Buffer.concat([Buffer.of(FORMAT_VERSION + 1), sealed.subarray(1)]);
  expect(() => seal.open("plan.a", PlanInputSchema, later)).toThrow(`has format ${FORMAT_VERSION + 1}`);
});
