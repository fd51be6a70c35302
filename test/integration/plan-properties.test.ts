import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { parse as parseToml } from "smol-toml";
import { expect, test } from "vitest";
import { parse as parseYaml, stringify } from "yaml";
import { k3sRegistrySteps } from "../../compile/distributions/k3s/registries.ts";
import { planFromInput } from "../../compile/load.ts";
import { KkError } from "../../shared/errors.ts";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { fixture, importTexts, loadTexts, renderedFiles } from "../import/load.ts";

const settings = (numRuns) => ({ seed: 20_260_101, numRuns });

const AWKWARD = [
  ..."\"'\\$#:%&*!|>{}[],?@`~- \t\n\r\0\x7f\x85\u2028\uFEFF\ud800é世😀",
  "yes",
  "null",
  "0644",
  "1.30",
  "1e3",
  "<<",
  "---",
  "'''",
  '"""',
  "{{ x }}",
  "\r\n",
];
const anyText = fc.oneof(
  fc.string({ unit: fc.constantFrom(...AWKWARD), maxLength: 6 }),
  fc.string({ unit: "binary", maxLength: 20 }),
  fc.string({ unit: fc.constantFrom(..."aZ019._-"), maxLength: 6 }),
);

/** The plan as the coordinator gets it, or undefined if `field` is refused. Any other outcome throws. */
function sent(document, field) {
  try {
    const loaded = loadTexts([typeof document === "string" ? document : JSON.stringify(document)]);
    return planFromInput(create(PlanInputSchema, { document: JSON.stringify(loaded.document) }));
  } catch (caught) {
    if (!(caught instanceof KkError)) throw caught;
    for (const { source } of caught.problems) expect(source!.field).toMatch(field);
    return undefined;
  }
}

const planWith = (spec, node = {}) => ({
  metadata: { name: "p" },
  spec: {
    nodes: [{ name: "a", address: "10.0.0.1", roles: ["control-plane"], ...node }],
    kubernetes: { version: "v1.30.3", network: { plugin: "none" } },
    ...spec,
  },
});

/** Runs a property that says whether its text was accepted, and makes sure that enough were. */
function holds(property, leastAccepted) {
  let accepted = 0;
  fc.assert(
    fc.property(anyText, (text) => {
      accepted += Number(property(text));
    }),
    settings(200),
  );
  expect(accepted).toBeGreaterThan(leastAccepted);
}

test("a password reaches containerd's TOML and k3s's YAML unchanged", () => {
  holds((password) => {
    const plan = sent(planWith({ registries: { "r.test": { username: "robot$ci", password } } }), /password$/);
    if (!plan) return false;
    const auth = { username: "robot$ci", password };
    const { plugins } = parseToml(renderedFiles(plan, "a", "1.7.24")["/etc/containerd/config.toml"]);
    expect({ ...plugins["io.containerd.grpc.v1.cri"].registry.configs["r.test"].auth }).toEqual(auth);
    const registries = Buffer.from(k3sRegistrySteps(plan, "k3s").at(-1)!.kind.value.body.value).toString();
    expect(registries).not.toMatch(/[\x7f-\x9f\u2028\u2029\ufeff]/); // Go reads these otherwise, or not at all
    expect(parseYaml(registries, { version: "1.1" }).configs["r.test"].auth).toEqual(auth);
    return true;
  }, 140);
});

test("a file's content and a flag's value arrive unchanged", () => {
  holds((text) => {
    const document = planWith({ files: [{ path: "/a", content: text }] });
    document.spec.kubernetes.apiServer = { extraArgs: { flag: text } };
    const plan = sent(document, /(content|flag)$/);
    if (!plan) return false;
    const files = renderedFiles(plan, "a");
    expect(files["/a"]).toBe(text);
    const kubeadm = Object.values(files).find((content) => content.includes("kind: ClusterConfiguration"));
    const cluster = kubeadm
      .split(/^---\n/m)
      .map((part) => parseYaml(part, { version: "1.1" }))
      .find((part) => part.apiServer);
    expect(cluster.apiServer.extraArgs.flag).toBe(text);
    return true;
  }, 140);
});

test("a password, label value or script comes back unchanged from the plan that import writes", () => {
  const importing = (host, system) => {
    const spec = { hosts: [{ name: "a", address: "10.0.0.1", ...host }], roleGroups: { master: ["a"] }, system };
    return importTexts([JSON.stringify({ apiVersion: "kubekey.kubesphere.io/v1alpha2", kind: "Cluster", spec })]);
  };
  holds((text) => {
    const plan = sent(importing({ password: text }, { preInstall: [{ bash: text }] }), /password$|run\[2\]$/);
    if (plan) expect([plan.spec.ssh.password ?? "", plan.spec.scripts[0]?.run[2] ?? ""]).toEqual([text, text]);
    return plan !== undefined;
  }, 140);
  holds((text) => {
    const plan = sent(importing({ labels: { key: text } }), /labels\.key$/);
    if (plan) expect(plan.spec.nodes[0]!.labels).toEqual({ key: text });
    return plan !== undefined;
  }, 20);
});

const SAMPLES = [
  ...["cluster", "cluster-full", "manifest", "kkcluster", "kkcluster-v4"].map((name) => fixture(name)),
  `${fixture("config")}---\n${fixture("inventory")}`,
  stringify(
    planWith({ files: [{ path: "/a", content: "x", select: { nodes: ["a"] } }], mirrors: { "*": ["r.test"] } }),
  ),
];

/** Every outcome but a plan or a KkError would reach the operator as an internal error. */
function endsCleanly(input) {
  for (const load of [loadTexts, importTexts]) {
    try {
      load([input]);
    } catch (caught) {
      if (!(caught instanceof KkError) || caught.code !== "plan-invalid") throw caught;
    }
  }
}

test("no bytes, and no slip of the keyboard, give anything but a plan or a refusal", () => {
  fc.assert(
    fc.property(fc.uint8Array(), (bytes) => endsCleanly(Buffer.from(bytes))),
    settings(100),
  );
  const slip = fc.tuple(fc.constantFrom(...SAMPLES), fc.nat(), fc.nat(12), anyText);
  fc.assert(
    fc.property(slip, ([sample, place, cut, text]) => {
      const at = place % sample.length;
      endsCleanly(sample.slice(0, at) + text + sample.slice(at + cut));
    }),
    settings(150),
  );
});

test("no value of the wrong kind gives anything but a plan or a refusal", () => {
  const places = (value, path = []) =>
    typeof value === "object" && value
      ? [path, ...Object.keys(value).flatMap((key) => places(value[key], [...path, key]))]
      : [path];
  const parsed = SAMPLES.map((sample) => sample.split(/^---\n/m).map((part) => parseYaml(part)));
  const anyValue = fc.oneof(
    anyText,
    fc.jsonValue({ maxDepth: 2 }),
    fc.constantFrom([], {}, [[]], [{}], "constructor", { constructor: 1 }),
  );
  fc.assert(
    fc.property(fc.constantFrom(...parsed), fc.nat(), anyValue, (sample, choice, value) => {
      const documents = structuredClone(sample);
      const all = places(documents).slice(1);
      const path = all[choice % all.length];
      path.slice(0, -1).reduce((parent, key) => parent[key], documents)[path.at(-1)] = value;
      endsCleanly(documents.map((document) => JSON.stringify(document)).join("\n---\n"));
    }),
    settings(300),
  );
});
