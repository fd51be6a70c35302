import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { assumedValues, partsOf, withoutSecrets } from "./plan-parts.ts";

const inputOf = (spec) => create(PlanInputSchema, { document: JSON.stringify({ metadata: { name: "p" }, spec }) });
const web = (secret) => ({ name: "web", chart: { password: secret }, secretValues: { username: secret } });
const withSecret = (secret) => ({
  registries: { "hub.example.test": { username: "site", password: secret, clientKey: secret } },
  addons: [web(secret)],
  files: [{ path: "/etc/token", content: typeof secret === "string" ? secret : "", sensitive: true }],
});

test("a plan without its secrets is the same whatever they are, and whether or not they were read", () => {
  const applied = partsOf(inputOf(withSecret("applied-secret"))).values;
  const documents = ["applied-secret", "a-guess", { env: "SECRET" }].map((secret) => {
    const proxy = { http: `http://site:${typeof secret === "string" ? secret : "x"}@proxy.example.test:3128` };
    return withoutSecrets(inputOf({ ...withSecret(secret), proxy }), applied).document;
  });
  expect(new Set(documents).size).toBe(1);
  expect(documents[0]).toContain('"username":"site"');
  expect(documents[0]).not.toContain("applied-secret");
});

test("a planner's secret is the applied one even if it has moved down its list, and a new one is not known", () => {
  const applied = partsOf(inputOf({ addons: [web("applied-secret")] })).values;
  const proposed = inputOf({ addons: [{ name: "db", secretValues: { password: "a-guess" } }, web({ env: "SECRET" })] });
  expect(Object.fromEntries(assumedValues(proposed, applied))).toEqual({
    "spec.addons[db].secretValues.password": undefined,
    "spec.addons[web].chart.password": "applied-secret",
    "spec.addons[web].secretValues.username": "applied-secret",
  });
});

test("two sensitive files at one path, for different nodes, are two values", () => {
  const files = ["first", "second"].map((content) => ({ path: "/etc/token", content, sensitive: true }));
  expect([...partsOf(inputOf({ files })).values.values()]).toEqual(["first", "second"]);
});
