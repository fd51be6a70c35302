import { expect, test } from "vitest";
import { loadRevision } from "../store/plan-store.ts";
import { withLogins } from "./earlier-revisions.ts";

const nodes = [{ name: "n", address: "192.0.2.1" }];
const input = (registries) =>
  loadRevision({ document: JSON.stringify({ metadata: { name: "p" }, spec: { nodes, registries } }) });
const registriesOf = ({ input }) => JSON.parse(input.document).spec.registries;

test("each registry gets the login of the newest plan that names it, and keeps its other settings", () => {
  const old = input({
    "a.test": { username: "u", password: "old", plainHTTP: true },
    "b.test": { username: "u", password: "old" },
    "c.test": { username: "u", password: "old" },
  });
  const newest = { "A.test": { identityToken: "new" }, "c.test": {}, "d.test": { password: "new" } };
  const between = { "a.test": { password: "middle" }, "b.test": { username: "v", password: "middle" } };
  expect(registriesOf(withLogins(old, [newest, between]))).toEqual({
    "a.test": { identityToken: "new", plainHTTP: true },
    "b.test": { username: "v", password: "middle" },
    "c.test": {},
  });
});

test("a plan whose logins are current is given back as it is", () => {
  const plan = input({ "a.test": { username: "u", password: "p" } });
  expect(withLogins(plan, [{ "a.test": { password: "p", username: "u", skipVerify: true } }])).toBe(plan);
  expect(withLogins(plan, [{}])).toBe(plan);
});

test("the plan's own registry neither gains nor loses its login, which `ownRegistry` would contradict", () => {
  const login = { username: "u", password: "p" };
  const own = (ownRegistry, settings) => {
    const spec = {
      nodes: [{ ...nodes[0], roles: ["registry"] }],
      ownRegistry,
      images: { registry: "hub.test" },
      registries: { "hub.test": settings },
    };
    return loadRevision({ document: JSON.stringify({ metadata: { name: "p" }, spec }) });
  };
  for (const [plan, newer] of [
    [own({ anonymous: true }, {}), login],
    [own({ type: "harbor", anonymous: true, adminPassword: "p" }, {}), login],
    [own({}, login), {}],
  ]) {
    expect(withLogins(plan, [{ "hub.test": newer }])).toBe(plan);
  }
  const renewed = { "hub.test": { ...login, password: "new" } };
  expect(registriesOf(withLogins(own({}, login), [renewed]))).toEqual(renewed);
});
