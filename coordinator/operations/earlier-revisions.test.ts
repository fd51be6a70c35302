import { expect, test } from "vitest";
import { withLoginsOf } from "./earlier-revisions.ts";

const input = (registries) => ({ document: JSON.stringify({ spec: { registries } }) });
const registriesOf = ({ document }) => JSON.parse(document).spec.registries;

test("each registry gets the login of the newest plan that names it, and keeps its other settings", () => {
  const old = input({
    "a.test": { username: "u", password: "old", plainHTTP: true },
    "b.test": { username: "u", password: "old" },
    "c.test": { username: "u", password: "old" },
  });
  const newest = input({ "A.test": { identityToken: "new" }, "c.test": {}, "d.test": { password: "new" } });
  const between = input({ "a.test": { password: "middle" }, "b.test": { username: "v", password: "middle" } });
  expect(registriesOf(withLoginsOf(old, [newest, between]))).toEqual({
    "a.test": { identityToken: "new", plainHTTP: true },
    "b.test": { username: "v", password: "middle" },
    "c.test": {},
  });
});

test("a plan whose logins are current is given back as it is", () => {
  const plan = input({ "a.test": { username: "u", password: "p" } });
  expect(withLoginsOf(plan, [input({ "a.test": { password: "p", username: "u", skipVerify: true } })])).toBe(plan);
  expect(withLoginsOf(plan, [input(undefined)])).toBe(plan);
});
