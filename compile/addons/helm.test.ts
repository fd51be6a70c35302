import { create } from "@bufbuild/protobuf";
import { expect, test } from "vitest";
import { problem } from "../../shared/errors.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { planFromDocument } from "../load.ts";
import { helmArtifacts } from "./helm.ts";
import { addonSteps, addonWarnings } from "./steps.ts";

const RELEASED = { agentVersion: "0.1.0" };
const CURRENT = { ...RELEASED, features: ["helm-4"] };
const [OLD, NEW] = ["v3.19.0", "v4.2.4"];
const keyOf = (version) => `get.helm.sh/helm-${version}-linux-amd64.tar.gz`;

/** A control plane with this agent, for which these releases of Helm were found. */
function primaryWith(agent, found, version?, web = {}) {
  const spec = {
    nodes: [{ name: "cp", address: "192.0.2.1", roles: ["control-plane"] }],
    kubernetes: { version: "v1.34.3", network: { plugin: "none" } },
    addons: [{ name: "web", chart: { path: "web" } }],
    ...(version && { helm: { version } }),
  };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const resolved = {
    blobs: new Map(found.map((one) => [keyOf(one), { digest: one }])),
    addons: new Map([["web", { chart: {}, manifests: [], images: [], ...web }]]),
  };
  return { plan, node: plan.spec.nodes[0], facts: create(FactsSchema, agent), resolved };
}

test.each([
  ["the default", CURRENT, [OLD, NEW], undefined, NEW, []],
  ["the former default where there is no other", CURRENT, [OLD], undefined, OLD, ["download-failed"]],
  ["Helm 3 if its agent knows no other", RELEASED, [OLD, NEW], undefined, OLD, []],
  ["the plan's", CURRENT, [OLD, NEW], OLD, OLD, []],
  ["a release that drops newlines only with a warning", CURRENT, ["v4.2.3"], "v4.2.3", "v4.2.3", ["addon-invalid"]],
])("a control plane gets %s", (_, agent, found, version, sent, warnings) => {
  const primary = primaryWith(agent, found, version);
  expect(addonSteps(primary, false).others.map(({ kind }) => kind.value.helm.digest)).toEqual([sent, sent]);
  expect(addonWarnings(primary).map(({ code }) => code)).toEqual(warnings);
});

test("a version that the plan names has no substitute, and a released agent's downloads start with Helm 3", () => {
  expect(helmArtifacts(primaryWith(CURRENT, [], NEW))).toMatchObject([{ key: keyOf(NEW), fallback: undefined }]);
  expect(helmArtifacts(primaryWith(RELEASED, []))).toMatchObject([{ key: keyOf(OLD) }]);
});

test.each([NEW, undefined])("a released agent is not sent Helm 4, with the version %s in the plan", (version) => {
  expect(() => addonSteps(primaryWith(RELEASED, [NEW], version), false)).toThrow("too old to run Helm v4.2.4");
});

test("what Helm 3 cannot install is refused only if the node gets Helm 3", () => {
  const web = { withHelm3: [problem({ code: "addon-invalid", message: "a hook", remedy: "" })] };
  expect(() => addonSteps(primaryWith(CURRENT, [OLD], undefined, web), false)).toThrow("a hook");
  expect(addonSteps(primaryWith(CURRENT, [NEW], undefined, web), false).others).toHaveLength(2);
});
