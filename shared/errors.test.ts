import { expect, it } from "vitest";
import { messageOf } from "./errors.ts";

it("gives the reasons of a connection that failed at every address of a name", () => {
  const errors = [new Error("connect ECONNREFUSED ::1:7441"), new Error("connect ECONNREFUSED 127.0.0.1:7441")];
  expect(messageOf(new AggregateError(errors))).toBe(`${errors[0].message}; ${errors[1].message}`);
});
