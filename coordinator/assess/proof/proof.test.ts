import { describe, expect, it } from "vitest";
import { planImages } from "../../../compile/images/planned.ts";
import { planFromDocument } from "../../../compile/load.ts";
import { apiRootOf } from "../../../shared/registry/model.ts";
import { questionsFor, Routes } from "./questions.ts";
import { findingsOf, problemsOf } from "./verdict.ts";

const planOf = (spec) =>
  planFromDocument({ metadata: { name: "p" }, spec: { nodes: [{ name: "n", address: "n" }], ...spec } });

/** Runs the proof on a node where each host in `faults` fails so, and gives the hosts asked and the verdict. */
function prove(spec, faults = {}, { earlier, bundle = false } = {}) {
  const plan = planOf(spec);
  const routes = new Routes(plan, earlier && [planOf(earlier)]);
  const images = planImages(plan);
  const asked = new Set();
  const findings = questionsFor(routes, bundle ? [] : images, bundle ? images : []).flatMap((question) => {
    const attempts = [];
    for (const endpoint of question.probe.route) {
      asked.add(endpoint.authority);
      attempts.push({ url: apiRootOf(endpoint), cause: faults[endpoint.authority] ?? "", detail: "" });
      if (!faults[endpoint.authority]) break;
    }
    return findingsOf("n", routes, question, { present: false, attempts, routedBy: "" });
  });
  return {
    asked: [...asked],
    verdict: problemsOf(plan, findings).map(({ warning }) => (warning ? "warning" : "error")),
  };
}

const DEAD = "registry-refused";
const mirrors = { "quay.io": ["a.test", "b.test"] };
const images = { prepull: ["quay.io/x/y:1", "quay.io/x/z:1"] };
const login = (password) => ({ mirrors, images, registries: { "quay.io": { username: "u", password } } });

describe("the proof", () => {
  it("asks a spare mirror once, and never the upstream behind a working one", () => {
    expect(prove({ mirrors, images })).toEqual({ asked: ["a.test", "b.test"], verdict: [] });
    expect(prove({ mirrors, images }, {}, { earlier: { mirrors } }).asked).toEqual(["a.test"]);
  });

  it("tries the upstream's login only when it has changed", () => {
    const faults = { "quay.io": "registry-login-rejected" };
    expect(prove(login("new"), faults, { earlier: login("old") }).verdict).toEqual(["error"]);
    expect(prove(login("old"), faults, { earlier: login("old") })).toEqual({ asked: ["a.test"], verdict: [] });
  });

  it.each([
    ["a dead mirror with a fallback", { mirrors }, { "a.test": DEAD }, {}, ["warning"]],
    [
      "a route with no live host",
      { mirrors },
      { "a.test": DEAD, "b.test": DEAD, "quay.io": DEAD },
      {},
      ["error", "error", "error"],
    ],
    ['a dead "*" mirror', { mirrors: { "*": ["a.test"] } }, { "a.test": DEAD }, {}, ["warning"]],
    ['a dead "*" mirror, offline', { mirrors: { "*": ["a.test"] }, offline: true }, { "a.test": DEAD }, {}, ["error"]],
    [
      "a known registry that is down",
      { registries: { "a.test": {} } },
      { "a.test": DEAD },
      { earlier: { registries: { "a.test": {} } } },
      ["warning"],
    ],
    [
      "a login that pods may bring",
      { registries: { "a.test": {} } },
      { "a.test": "registry-login-needed" },
      {},
      ["warning"],
    ],
    [
      "a dead registry whose images are bundled",
      { images: { ...images, registry: "a.test" } },
      { "a.test": DEAD },
      { bundle: true },
      ["warning"],
    ],
  ])("with nothing to pull, judges %s", (_, spec, faults, options, verdict) => {
    expect(prove(spec, faults, options).verdict).toEqual(verdict);
  });
});
